// Converts between structs and trees. A struct takes part by listing its members once:
//
//   void fields(auto& field) { field("stride", stride); field("groups", groups); }
//
// The names are part of the file format. A missing field keeps its default, so old files stay readable. An unknown
// field is an error, so a newer file is never half understood. Enums are stored by name, through `names_of`.
#pragma once

#include <memory>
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

// Erases the type, so that the code which reads fields and lists is compiled only once.
using Read = Status (*)(const Tree& tree, void* value);
template <class T>
Status read(const Tree& tree, void* value) {
  return from_tree(tree, *static_cast<T*>(value));
}
Status read_items(const Tree::List& list, void* items, size_t item_bytes, Read read_item);

class Reader {
 public:
  explicit Reader(const Tree& tree) : tree_(tree) {}
  template <class T>
  void operator()(const char* name, T& value) {
    take(name, &value, read<T>);
  }
  Status finish() const;

 private:
  void take(const char* name, void* value, Read read_field);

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
    // Growing a vector would instantiate more code for each item type, so the list is created at its final size.
    if constexpr (std::is_same_v<T, Dims>) {
      value = Dims::filled(static_cast<int>(list->size()), 0);
    } else {
      T(list->size()).swap(value);
    }
    using Item = typename T::value_type;
    return record_detail::read_items(*list, std::to_address(value.begin()), sizeof(Item), record_detail::read<Item>);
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
