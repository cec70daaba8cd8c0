#include "backends/qnn/api/socs.h"

#include "base/text.h"

namespace dragonet::qnn {

std::span<const Soc> known_socs() {
  static constexpr Soc kSocs[] = {
      {"SM8350", 30, 68, 4},          {"SM8450", 36, 69, 8},          {"SM8475", 42, 69, 8},
      {"SM8550", 43, 73, 8},          {"SM8650", 57, 75, 8},          {"SM8750", 69, 79, 8},
      {"SM8845", 97, 81, 8},          {"SM8850", 87, 81, 8},          {"SA8255", 52, 73, 8},
      {"SA8295", 39, 68, 8},          {"SA8797", 72, 81, 16},         {"QCM6490", 93, 68, 2, false},
      {"QCS9100", 77, 73, 8},         {"SAR2230P", 95, 81, 4, false}, {"SSG2115P", 46, 73, 2, false},
      {"SSG2125P", 58, 73, 2, false}, {"SXR1230P", 45, 73, 2, false}, {"SXR2230P", 53, 69, 8},
      {"SXR2330P", 75, 79, 8},        {"SW6100", 96, 81, 4, false},   {"SM8635", 68, 73, 4, false},
      {"SM7675", 70, 73, 4, false},
  };
  return kSocs;
}

const Soc* find_soc(std::string_view name) {
  for (const Soc& soc : known_socs()) {
    if (equal_ignoring_case(soc.name, name)) return &soc;
  }
  return nullptr;
}

}  // namespace dragonet::qnn
