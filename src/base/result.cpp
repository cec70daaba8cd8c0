#include "base/result.h"

namespace dragonet {

Error::Error(ErrorCode code, std::initializer_list<Piece> message)
    : details_(new Details{code, concatenate(message)}) {}

Error::Error(const Error& other) : details_(other.details_ != nullptr ? new Details(*other.details_) : nullptr) {}

void Error::release(const Details* details) noexcept { delete details; }

Error Error::within(std::string_view context) const { return fail(code(), context, ": ", message()); }

Status expect_at_most(int64_t limit, int64_t count, const char* things) {
  DGN_REQUIRE(count <= limit, "it has ", count, " ", things, ", and the limit is ", limit);
  return {};
}

}  // namespace dragonet
