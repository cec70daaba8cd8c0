// Converts between structs and trees. A struct takes part by listing its members once:
//
//   void fields(auto& field) { field("stride", stride); field("groups", groups); }
//
// The names are the file format. A missing field keeps its default, so old files stay readable; an unknown one is an
// error, so a newer file is never half understood. Enums go by name, through `names_of`.
#pragma once

#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include "base/dims.h"
#include "base/result.h"
#include "base/tree.h"

namespace dragonet {

template <class T>
Tree to_tree(const T& value);
template <class T>
Status from_tree(const Tree& tree, T& value);

namespace record_detail {

template <class T>
concept Sequence = !std::is_same_v<T, std::string> && requires(T items) { items.push_back(typename T::value_type{}); };

struct Writer {
  Tree::Map map;
  template <class T>
  void operator()(const char* name, const T& value) {
    map.push_back({name, to_tree(value)});
  }
};

class Reader {
 public:
  explicit Reader(const Tree& tree) : tree_(tree) {}
  template <class T>
  void operator()(const char* name, T& value) {
    if (const Tree* field = take(name)) note(name, from_tree(*field, value));
  }
  Status finish() const;

 private:
  const Tree* take(const char* name);
  void note(const char* name, const Status& status);

  const Tree& tree_;
  std::vector<std::string_view> known_;
  std::optional<Error> error_;
};

Error expected(const char* what);
Result<size_t> find_name(const Tree& tree, std::span<const std::string_view> names);

}  // namespace record_detail

template <class T>
Tree to_tree(const T& value) {
  if constexpr (std::is_enum_v<T>) {
    return std::string(names_of(value)[static_cast<size_t>(value)]);
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return static_cast<int64_t>(value);
  } else if constexpr (record_detail::Sequence<T>) {
    Tree::List list;
    for (const auto& item : value) list.push_back(to_tree(item));
    return list;
  } else if constexpr (std::is_convertible_v<T, Tree>) {
    return value;
  } else {
    record_detail::Writer writer;
    const_cast<T&>(value).fields(writer);  // `fields` serves reading too, so it cannot be const.
    return std::move(writer.map);
  }
}

template <class T>
Status from_tree(const Tree& tree, T& value) {
  using record_detail::expected;
  if constexpr (std::is_same_v<T, Tree>) {
    value = tree;
  } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::string>) {
    if (tree.as<T>() == nullptr) return expected(std::is_same_v<T, bool> ? "true or false" : "text");
    value = *tree.as<T>();
  } else if constexpr (std::is_enum_v<T>) {
    DGN_LET(const size_t index, record_detail::find_name(tree, names_of(value)));
    value = static_cast<T>(index);
  } else if constexpr (std::is_integral_v<T>) {
    const auto* integer = tree.as<int64_t>();
    if (integer == nullptr || !std::in_range<T>(*integer)) return expected("an integer in range");
    value = static_cast<T>(*integer);
  } else if constexpr (std::is_same_v<T, double>) {
    if (tree.as<double>() == nullptr && tree.as<int64_t>() == nullptr) return expected("a number");
    value = tree.as<double>() != nullptr ? *tree.as<double>() : static_cast<double>(*tree.as<int64_t>());
  } else if constexpr (record_detail::Sequence<T>) {
    const auto* list = tree.as<Tree::List>();
    if (list == nullptr) return expected("a list");
    if (std::is_same_v<T, Dims> && list->size() > kMaxRank) return expected("at most 8 axes");
    value = {};
    for (const Tree& item : *list) {
      value.push_back({});
      DGN_TRY(from_tree(item, value.back()));
    }
  } else {
    record_detail::Reader reader(tree);
    value.fields(reader);
    return reader.finish();
  }
  return {};
}

template <class T>
Result<T> parse(const Tree& tree) {
  T value{};
  DGN_TRY(from_tree(tree, value));
  return value;
}

}  // namespace dragonet
