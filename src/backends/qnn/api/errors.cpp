#include "backends/qnn/api/errors.h"

#include "base/text.h"

namespace dragonet::qnn {
namespace {

const char* cause(uint64_t number) {
  switch (number) {
    case 1000: return "this library or device lacks a feature that it needs";
    case 1002: return "it ran out of memory, or the graph has no form that fits the NPU";
    case 1003: return "the NPU's driver failed";
    case 1006: return "the library does not support this platform";
    case 1007: return "the NPU stopped answering; try again";
    case 1008: return "the QNN libraries are of different versions; take them all from one release";
    case 1009: return "this process has loaded another copy of QNN, perhaps for another runtime; use one for all";
    case 1010: return "the NPU is busy or out of resources";
    case 1011: return "the NPU stopped answering for good; restart the process";
    case 1100: return "it failed inside the library; an index may be out of range";
    case 3110: return "the NPU does not take these types, shapes or parameters";
    case 4000: return "it found no Snapdragon NPU here, or one that is newer than this QNN";
    case 4005: return "this version of QNN lacks the operator, or cannot load its op package";
    case 4006: return "the op package has no such provider";
    case 4007:
    case 4008: return "the op package is not built for this processor and this version of QNN";
    case 5004: return "the NPU code is from a newer QNN; upgrade the libraries, or compile with these";
    case 5005:
    case 5008: return "the NPU code is for another SoC or QNN version; compile for this one";
    case 6004:
    case 7004:
    case 7005: return "the NPU does not take a tensor's shape or type";
    case 6005: return "the NPU does not take an operator's shapes or parameters";
    case 6007: return "an operator's input is missing or malformed";
    case 6020:
    case 6021:
    case 6022: return "it found no way to run the graph";
    case 6033: return "the NPU timed out";
    case 14001: return "a library is missing, or this QNN does not know the SoC";
    case 14002: return "the NPU is not available to this process";
    case 5000:
    case 30010: return "the NPU code is damaged; compile it again";
    default: return "it gave no cause; DRAGONET_VERBOSE=1 or the log_level option shows its log";
  }
}

}  // namespace

std::string explain(abi::Code code) {
  const uint64_t number = code & 0xffffU;
  return cat(cause(number), " (QNN error ", number, ")");
}

}  // namespace dragonet::qnn
