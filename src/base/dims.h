#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>

#include "base/limits.h"

namespace dragonet {

inline constexpr double kInfinity = __builtin_inf();

// One integer per axis, held inline so that running never allocates: a shape, strides, a permutation.
class Dims {
 public:
  using value_type = int64_t;

  Dims() = default;
  Dims(std::initializer_list<int64_t> values) {
    for (const int64_t value : values) push_back(value);
  }
  static Dims filled(int count, int64_t value);
  static Dims iota(int count);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  int64_t& operator[](int64_t axis) { return values_[axis]; }
  int64_t operator[](int64_t axis) const { return values_[axis]; }
  int64_t& back() { return values_[size_ - 1]; }
  int64_t back() const { return values_[size_ - 1]; }
  int64_t* begin() { return values_.data(); }
  int64_t* end() { return values_.data() + size_; }
  const int64_t* begin() const { return values_.data(); }
  const int64_t* end() const { return values_.data() + size_; }
  void push_back(int64_t value) { values_[size_++] = value; }

  bool contains(int64_t value) const { return std::find(begin(), end(), value) != end(); }
  bool all_are(int64_t value) const { return std::count(begin(), end(), value) == size_; }
  // Returns the axes from `first` up to, but not including, `last`.
  Dims slice(int64_t first, int64_t last) const;
  int64_t product() const;
  // Result[i] is (*this)[order[i]].
  Dims permuted(const Dims& order) const;
  // Pads the front with ones, as broadcasting does.
  Dims with_rank(int rank) const;

  friend bool operator==(const Dims& a, const Dims& b) { return std::equal(a.begin(), a.end(), b.begin(), b.end()); }
  friend Dims operator+(Dims a, const Dims& b) {
    for (const int64_t value : b) a.push_back(value);
    return a;
  }

 private:
  std::array<int64_t, kMaxRank> values_{};
  int size_ = 0;
};

using Shape = Dims;

std::string to_string(const Dims& dims);
Dims dense_strides(const Shape& shape);
// Returns the strides that read a dense tensor of `shape` as if it had `rank` axes and its axes of size 1 were
// broadcast.
Dims broadcast_strides(const Shape& shape, int rank);
bool is_permutation(const Dims& order);
Dims inverse(const Dims& order);

constexpr int64_t divide_up(int64_t value, int64_t divisor) { return (value + divisor - 1) / divisor; }
constexpr int64_t round_up(int64_t value, int64_t multiple) { return divide_up(value, multiple) * multiple; }

}  // namespace dragonet
