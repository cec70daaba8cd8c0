// A JSON-like value. Attributes, options and descriptions all take this form on their way between Python, C++ structs
// (see record.h) and files.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace dragonet {

class Tree {
 public:
  struct Entry;
  using List = std::vector<Tree>;
  using Map = std::vector<Entry>;  // In insertion order, so that encoding is deterministic.

  Tree();
  Tree(bool value);
  Tree(int64_t value);
  Tree(double value);
  Tree(std::string value);
  Tree(const char* value);
  Tree(List value);
  Tree(Map value);
  Tree(const Tree& other);
  Tree(Tree&& other) noexcept;
  Tree& operator=(const Tree& other);
  Tree& operator=(Tree&& other) noexcept;
  ~Tree();

  // Returns the value if it is a T, and otherwise null.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value_);
  }
  // Returns the value under `key`, or null if this is not a map or lacks the key.
  const Tree* find(std::string_view key) const;
  // Returns the value under `key` if there is one and it is a T, and otherwise null.
  template <class T>
  const T* find_as(std::string_view key) const {
    const Tree* value = find(key);
    return value != nullptr ? value->as<T>() : nullptr;
  }

 private:
  std::variant<std::monostate, bool, int64_t, double, std::string, List, Map> value_;
};

struct Tree::Entry {
  std::string key;
  Tree value;
};

}  // namespace dragonet
