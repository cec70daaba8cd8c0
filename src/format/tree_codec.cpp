#include "format/tree_codec.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace dragonet {
namespace {

enum Tag : uint8_t { kNull, kFalse, kTrue, kInteger, kReal, kText, kList, kMap, kSameKeys };

// Most of a description is long lists of structs, so a map may omit its keys if they match the previous map's. Only
// short keys may be omitted, which limits how much memory a small file can expand to.
const Tree::Map* with_short_keys(const Tree* before) {
  constexpr size_t kLongestKey = 24;
  const Tree::Map* map = before != nullptr ? before->as<Tree::Map>() : nullptr;
  const auto is_short = [](const Tree::Entry& entry) { return entry.key.size() <= kLongestKey; };
  return map != nullptr && std::ranges::all_of(*map, is_short) ? map : nullptr;
}

class Encoder {
 public:
  // `before` is the corresponding value in the list's previous item, or null.
  void tree(const Tree& value, const Tree* before) {
    if (const auto* flag = value.as<bool>()) {
      byte(*flag ? kTrue : kFalse);
    } else if (const auto* integer = value.as<int64_t>()) {
      byte(kInteger);
      varint((static_cast<uint64_t>(*integer) << 1) ^ static_cast<uint64_t>(*integer >> 63));
    } else if (const auto* real = value.as<double>()) {
      byte(kReal);
      out.append(reinterpret_cast<const char*>(real), sizeof *real);
    } else if (const auto* string = value.as<std::string>()) {
      byte(kText);
      text(*string);
    } else if (const auto* list = value.as<Tree::List>()) {
      byte(kList);
      varint(list->size());
      for (size_t i = 0; i < list->size(); ++i) tree((*list)[i], i > 0 ? &(*list)[i - 1] : nullptr);
    } else if (const auto* map = value.as<Tree::Map>()) {
      entries(*map, with_short_keys(before));
    } else {
      byte(kNull);
    }
  }

  std::string out;

 private:
  void entries(const Tree::Map& map, const Tree::Map* before) {
    const bool repeats =
        before != nullptr && std::ranges::equal(map, *before, {}, &Tree::Entry::key, &Tree::Entry::key);
    byte(repeats ? kSameKeys : kMap);
    if (!repeats) varint(map.size());
    for (size_t i = 0; i < map.size(); ++i) {
      if (!repeats) text(map[i].key);
      tree(map[i].value, repeats ? &(*before)[i].value : nullptr);
    }
  }
  void byte(uint64_t value) { out.push_back(static_cast<char>(value)); }
  void varint(uint64_t value) {
    for (; value >= 0x80; value >>= 7) byte(value | 0x80);
    byte(value);
  }
  void text(const std::string& value) {
    varint(value.size());
    out += value;
  }
};

// After the first error every read returns zero, so callers need not check each read.
class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> bytes) : rest_(bytes) {}

  Tree tree(int depth, const Tree* before) {
    if (depth > kMaxTreeDepth) stop();
    switch (byte()) {
      case kNull: return {};
      case kFalse: return false;
      case kTrue: return true;
      case kInteger: {
        const uint64_t zigzag = varint();
        return static_cast<int64_t>((zigzag >> 1) ^ -(zigzag & 1));
      }
      case kReal: {
        uint64_t bits = 0;
        for (int shift = 0; shift < 64; shift += 8) bits |= byte() << shift;
        return std::bit_cast<double>(bits);
      }
      case kText: return text();
      case kList: {
        Tree::List list;
        for (uint64_t left = item_count(count()); left > 0 && !failed_; --left)
          list.push_back(tree(depth + 1, list.empty() ? nullptr : &list.back()));
        return list;
      }
      case kMap: {
        Tree::Map map;
        for (uint64_t left = item_count(count()); left > 0 && !failed_; --left)
          map.push_back({text(), tree(depth + 1, nullptr)});
        return map;
      }
      case kSameKeys: {
        const Tree::Map* earlier = with_short_keys(before);
        Tree::Map map;
        for (uint64_t i = 0, items = earlier != nullptr ? item_count(earlier->size()) : stop(); i < items && !failed_;
             ++i)
          map.push_back({(*earlier)[i].key, tree(depth + 1, &(*earlier)[i].value)});
        return map;
      }
      default: stop(); return {};
    }
  }

  int64_t values() const { return values_; }
  bool finished() const {
    return !failed_ && std::ranges::all_of(rest_, [](std::byte padding) { return padding == std::byte{0}; });
  }

 private:
  uint64_t stop() {
    failed_ = true;
    rest_ = {};
    return 0;
  }
  uint64_t byte() {
    if (rest_.empty()) return stop();
    const auto value = std::to_integer<uint64_t>(rest_.front());
    rest_ = rest_.subspan(1);
    return value;
  }
  uint64_t varint() {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const uint64_t next = byte();
      value |= (next & 0x7f) << shift;
      if (next < 0x80) return value;
    }
    return stop();
  }
  // Every item takes at least a byte, which bounds what a file can make us allocate.
  uint64_t count() {
    const uint64_t value = varint();
    return value <= rest_.size() ? value : stop();
  }
  uint64_t item_count(uint64_t items) {
    values_ += static_cast<int64_t>(items);
    return values_ <= kMaxTreeValues ? items : stop();
  }
  std::string text() {
    const uint64_t size = count();
    std::string value(reinterpret_cast<const char*>(rest_.data()), size);
    rest_ = rest_.subspan(size);
    return value;
  }

  std::span<const std::byte> rest_;
  int64_t values_ = 0;
  bool failed_ = false;
};

}  // namespace

std::string encode(const Tree& tree) {
  Encoder encoder;
  encoder.tree(tree, nullptr);
  return std::move(encoder.out);
}

Result<Tree> decode(std::span<const std::byte> bytes) {
  Decoder decoder(bytes);
  Tree tree = decoder.tree(0, nullptr);
  if (const Status size = expect_at_most(kMaxTreeValues, decoder.values(), "values in its description"); !size.ok())
    return fail(ErrorCode::kInvalidFile, size.error().message());
  if (!decoder.finished()) return fail(ErrorCode::kInvalidFile, "its description is malformed");
  return tree;
}

}  // namespace dragonet
