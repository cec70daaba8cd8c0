#pragma once

#include <optional>

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// One program's vote on the NPU's clocks. It stands until a run asks for another. Calls need the library's lock.
class PowerVoter {
 public:
  Status request(const Library& library, Performance performance);
  void withdraw();

 private:
  const abi::HtpPower* power_ = nullptr;
  std::optional<uint32_t> voter_;
  Performance standing_ = Performance::kDefault;
};

}  // namespace dragonet::qnn
