#include "base/record.h"

namespace dragonet::record_detail {

const Tree* Reader::take(const char* name) {
  known_.emplace_back(name);
  return error_ ? nullptr : tree_.find(name);
}

void Reader::note(const char* name, const Status& status) {
  if (!status.ok()) error_ = status.error().within(name);
}

Status Reader::finish() const {
  if (error_) return *error_;
  const auto* map = tree_.as<Tree::Map>();
  if (map == nullptr) return expected("named fields");
  for (const Tree::Entry& entry : *map) {
    if (std::ranges::find(known_, entry.key) == known_.end()) {
      return fail(ErrorCode::kUnsupported, "'", entry.key, "' is unknown (known: ", join(known_), ")");
    }
  }
  return {};
}

Error expected(const char* what) { return invalid("expected ", what); }

Result<size_t> find_name(const Tree& tree, std::span<const std::string_view> names) {
  const auto* name = tree.as<std::string>();
  if (name == nullptr) return expected("a name");
  const auto found = std::ranges::find(names, *name);
  if (found == names.end()) return fail(ErrorCode::kUnsupported, "'", *name, "' is not one of ", join(names));
  return static_cast<size_t>(found - names.begin());
}

}  // namespace dragonet::record_detail
