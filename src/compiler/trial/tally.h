// How far a method's rounded results are from its exact ones, over any number of calls.
#pragma once

#include "compiler/trial/output_parts.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// Each result counts by its worst part. Parts are what the graph joins, and within those the columns that vary by one
// order of magnitude. A constant offset is not signal. Whole numbers count by the square of the share that differ.
class Tally {
 public:
  // It judges what a Tracer returns: the graph's judged_results().
  explicit Tally(const Graph& graph);

  // Either list may stop short of those.
  void add(const Tensors& exact, const Tensors& rounded);

  // Noise over signal: that of one result, of the worst, and the sum over all.
  double ratio(size_t result) const;
  double worst() const;
  double total() const;
  // Whether one range of integers would leave some part of a result few steps, or round its whole numbers.
  bool has_mixed_scales(size_t result) const;

 private:
  struct Sums {
    double count = 0, sum = 0, squares = 0, zeros = 0, noise = 0, differing = 0;

    void add(double exact, double rounded);
    void add(const Sums& other);
    double mean() const { return sum / count; }
    double about_mean() const { return std::max(squares - sum * mean(), 0.0); }
  };
  // Elements that are judged together.
  struct Group {
    double count, signal, noise;
  };
  // One part's sums: as a whole, and by position along each axis that may hold columns.
  struct PartSums {
    Sums all, beside_fills;
    std::array<std::vector<Sums>, 2> columns;
    bool is_image = false;
  };

  static bool varies(const Sums& sums);
  static Group without_offset(const Sums& sums);
  static std::vector<Group> bands_of(std::span<const Sums> columns, bool only_at_gaps);
  std::vector<Group> groups_of(size_t result, size_t part) const;
  void add_result(size_t result, const TensorView& exact, const TensorView& rounded);

  std::vector<OutputParts> parts_;
  std::vector<std::vector<PartSums>> sums_;  // By result and part.
};

double decibels_of(double noise_ratio);

}  // namespace dragonet
