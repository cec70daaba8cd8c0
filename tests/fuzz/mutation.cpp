#include "mutation.h"

#include <cstring>

#include "format/checksum.h"
#include "format/container.h"
#include "format/tree_codec.h"
#include "targets.h"

namespace dragonet::test {
namespace {

// A value, and the name of the nearest field that holds it.
struct Place {
  Tree* value;
  std::string_view key;
};

void add_places(const Tree& tree, std::string_view key, Random& r, std::vector<Place>& places) {
  places.push_back({const_cast<Tree*>(&tree), key});
  if (const auto* map = tree.as<Tree::Map>()) {
    for (const auto& [name, value] : *map) add_places(value, name, r, places);
  }
  // Long lists are sampled, or a vocabulary would get nearly all the mutations.
  constexpr int64_t kMostItems = 48;
  if (const auto* list = tree.as<Tree::List>()) {
    for (const Tree& item : *list) {
      if (r.between(1, std::ssize(*list)) <= kMostItems) add_places(item, key, r, places);
    }
  }
}

std::vector<Place> places_in(const Tree& tree, Random& r) {
  std::vector<Place> places;
  add_places(tree, "", r, places);
  return places;
}

template <class Items>
auto& any_of(Items&& items, Random& r) {
  return items[r.between(0, std::ssize(items) - 1)];
}

int64_t changed_integer(int64_t number, Random& r) {
  const auto near = [&](int64_t value) {
    return static_cast<int64_t>(static_cast<uint64_t>(value) + r.between(-2, 2));
  };
  const int64_t power = int64_t{1} << r.between(0, 62);
  return r.pick<int64_t>({near(number), near(number), near(0), r.between(0, 70), number / 2, number % 1024 * 2,
                          near(power), -power, r.pick<int64_t>({INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN})});
}

std::string changed_text(std::string text, std::string_view key, Random& r) {
  static const std::vector<std::string_view> kOperators = OpRegistry::instance().names();
  if (key == "op" || key == "function") return std::string(any_of(kOperators, r));
  if (key == "dtype") return std::string(any_of(kDTypeNames, r));
  const auto at = static_cast<size_t>(r.between(0, std::ssize(text)));
  if (r.one_in(3)) return text.erase(at, r.between(1, 4));
  return text.insert(at, r.one_in(2) ? text.substr(0, 64) : std::string(1, static_cast<char>(r.between(0, 255))));
}

template <class Items>
Items changed_items(Items items, Random& r) {
  const int64_t at = r.between(0, std::ssize(items) - 1);
  const auto other = any_of(items, r);
  if (r.one_in(3)) {
    items.erase(items.begin() + at, r.one_in(4) ? items.end() : items.begin() + at + 1);
  } else if (r.one_in(2)) {
    items.insert(items.begin() + at, other);
  } else {
    items[at] = other;
  }
  return items;
}

Tree changed(const Place& place, const Tree& donor, Random& r) {
  const Tree& old = *place.value;
  if (r.one_in(old.as<std::string>() != nullptr ? 2 : 5)) {
    std::vector<Place> alike = places_in(donor, r);
    std::erase_if(alike, [&](const Place& other) { return other.key != place.key; });
    if (!alike.empty()) return *any_of(alike, r).value;
  }
  if (const auto* number = old.as<int64_t>()) return changed_integer(*number, r);
  if (const auto* flag = old.as<bool>()) return !*flag;
  if (const auto* real = old.as<double>())
    return r.pick<double>({0, -*real, *real * 1e3, *real + 1, 1e300, -1e300, 1e-300, kInfinity, -kInfinity, NAN});
  if (const auto* text = old.as<std::string>()) return changed_text(*text, place.key, r);
  if (const auto* list = old.as<Tree::List>(); list != nullptr && !list->empty()) return changed_items(*list, r);
  if (const auto* map = old.as<Tree::Map>(); map != nullptr && !map->empty()) return changed_items(*map, r);
  return Tree::List{r.between(0, 3)};
}

void change(Tree& tree, const Tree& donor, Random& r) {
  const std::vector<Place> places = places_in(tree, r);
  const Place place = any_of(places, r);
  const Tree replacement = changed(place, donor, r);
  const Tree old = std::exchange(*place.value, replacement);
  // Sizes and dtypes appear in several places that must agree, so sometimes all copies change together.
  if ((old.as<int64_t>() == nullptr && old.as<std::string>() == nullptr) || r.one_in(2)) return;
  const bool any_key = r.one_in(2) && old.as<int64_t>() != nullptr && *old.as<int64_t>() > 2;
  const std::string wanted = encode(old);
  for (const auto& [value, key] : places) {
    const bool is_leaf = value->as<int64_t>() != nullptr || value->as<std::string>() != nullptr;
    if (is_leaf && (any_key || key == place.key) && encode(*value) == wanted) *value = replacement;
  }
}

}  // namespace

std::string mutate_tree(std::string_view input, std::string_view donor, Random& random) {
  Result<Tree> tree = decode(bytes_over(input).span());
  const Result<Tree> other = decode(bytes_over(donor).span());
  if (!tree.ok()) return "";
  do change(*tree, other.ok() ? *other : Tree(*tree), random);
  while (random.one_in(3));
  return encode(*tree);
}

std::string mutate_program(std::string_view input, std::string_view donor, Random& random) {
  Result<Container> file = read_container(bytes_over(input));
  const Result<Container> other = read_container(bytes_over(donor));
  if (!file.ok()) return "";
  std::string constant;
  if (!file->constants.empty() && random.one_in(8)) {
    Bytes& chosen = any_of(file->constants, random);
    constant = text_of(chosen);
    if (!constant.empty()) any_of(constant, random) = static_cast<char>(random.between(0, 255));
    chosen = bytes_over(constant);
  } else {
    do change(file->description, other.ok() ? other->description : Tree(file->description), random);
    while (random.one_in(4));
  }
  return std::string(text_of(must(write_container(*file))));
}

// docs/format.md has the header's layout.
std::string resealed(std::string_view program) {
  constexpr size_t kHeaderBytes = 128;
  std::string file(program);
  if (file.size() < kHeaderBytes) return file;
  const auto seal = [&](size_t at, size_t start, size_t size) {
    const uint64_t sum = checksum(bytes_over(std::string_view(file).substr(start, size)).span());
    std::memcpy(&file[at], &sum, sizeof sum);
  };
  for (size_t at = 16, start = kHeaderBytes, size = 0; at < 64; at += 16, start += size) {
    std::memcpy(&size, &file[at], sizeof size);
    if (size > file.size() - start) break;
    seal(at + 8, start, size);
  }
  seal(kHeaderBytes - 8, 0, kHeaderBytes - 8);
  return file;
}

}  // namespace dragonet::test
