#include "backends/qnn/api/socs.h"

#include <forward_list>

#include "base/fork.h"
#include "base/text.h"

namespace dragonet::qnn {
namespace {

// Takes `word` from the front of `text`, if it is there.
bool take_word(std::string_view& text, std::string_view word) {
  if (!equal_ignoring_case(text.substr(0, word.size()), word)) return false;
  text.remove_prefix(word.size());
  return true;
}

// Takes a number of up to three digits from the front of `text`. Returns 0 if there is no digit.
uint32_t take_number(std::string_view& text) {
  uint32_t number = 0;
  for (int digits = 0; digits < 3 && !text.empty() && text[0] >= '0' && text[0] <= '9'; ++digits) {
    number = number * 10 + (text[0] - '0');
    text.remove_prefix(1);
  }
  return number;
}

// QNN compiles only for a SoC that it knows, but takes the amount of VTCM as a separate setting.
uint32_t id_of_most_similar(const Soc& wanted) {
  uint32_t id = 0;
  int best = 0;
  for (const Soc& soc : known_socs()) {
    const int likeness = 1 + (soc.has_fp16 == wanted.has_fp16 ? 4 : 0) +
                         (soc.vtcm_megabytes >= wanted.vtcm_megabytes ? 2 : 0) +
                         (soc.vtcm_megabytes == wanted.vtcm_megabytes ? 1 : 0);
    if (soc.architecture != wanted.architecture || likeness <= best) continue;
    best = likeness;
    id = soc.id;
  }
  return id;
}

const Soc* described_by(std::string_view text) {
  constexpr uint32_t kFirstArchitecture = 68, kMostMegabytes = 64;
  Soc soc{};
  soc.architecture = take_word(text, "v") ? take_number(text) : 0;
  soc.vtcm_megabytes = take_word(text, "-") ? take_number(text) : 0;
  if (soc.architecture < kFirstArchitecture || soc.vtcm_megabytes == 0 || soc.vtcm_megabytes > kMostMegabytes ||
      !take_word(text, "mb"))
    return nullptr;
  soc.has_fp16 = take_word(text, "-fp16");
  const bool has_id = take_word(text, "-id");
  soc.id = has_id ? take_number(text) : id_of_most_similar(soc);
  if (soc.id == 0 || !text.empty()) return nullptr;
  const std::string name = cat("v", soc.architecture, "-", soc.vtcm_megabytes, soc.has_fp16 ? "mb-fp16" : "mb",
                               has_id ? cat("-id", soc.id) : "");
  name.copy(soc.name, sizeof soc.name - 1);
  // Callers keep and compare Soc pointers, so each description gets one permanent Soc.
  static BriefMutex mutex;
  static auto& described = *new std::forward_list<Soc>;
  const std::scoped_lock lock(mutex);
  for (const Soc& earlier : described) {
    if (name == earlier.name) return &earlier;
  }
  return &described.emplace_front(soc);
}

}  // namespace

std::span<const Soc> known_socs() {
  // QNN's validator takes fp16 for the SM8350, but Qualcomm's own table of devices says that the chip has none.
  static constexpr Soc kSocs[] = {
      {"SM8350", 30, 68, 4, false},   {"SM8450", 36, 69, 8},          {"SM8475", 42, 69, 8},
      {"SM8550", 43, 73, 8},          {"SM8635", 68, 73, 4, false},   {"SM8650", 57, 75, 8},
      {"SM8735", 85, 73, 8, false},   {"SM8750", 69, 79, 8},          {"SM8845", 97, 81, 8},
      {"SM8850", 87, 81, 8},          {"SM8950", 113, 85, 8},         {"SM8975", 103, 85, 12},
      {"SM8975L", 112, 85, 12},       {"SM7325", 35, 68, 2, false},   {"SM7475", 54, 69, 4, false},
      {"SM7550", 64, 73, 2, false},   {"SM7635", 73, 73, 2, false},   {"SM7675", 70, 73, 4, false},
      {"SM7750", 86, 73, 4, false},   {"SM6650", 74, 73, 2, false},   {"SA8255", 52, 73, 8},
      {"SA8295", 39, 68, 8},          {"SA8797", 72, 81, 16},         {"QCM6490", 93, 68, 2, false},
      {"QCS8275", 82, 75, 8},         {"QCS9100", 77, 73, 8},         {"SAR2230P", 95, 81, 4, false},
      {"SSG2115P", 46, 73, 2, false}, {"SSG2125P", 58, 73, 2, false}, {"SXR1230P", 45, 73, 2, false},
      {"SXR2230P", 53, 69, 8},        {"SXR2330P", 75, 79, 8},        {"SW6100", 96, 81, 4, false},
  };
  return kSocs;
}

const Soc* find_soc(std::string_view name) {
  for (const Soc& soc : known_socs()) {
    if (equal_ignoring_case(soc.name, name)) return &soc;
  }
  return described_by(name);
}

const Soc* find_soc_by_id(uint32_t id) {
  for (const Soc& soc : known_socs()) {
    if (soc.id == id) return &soc;
  }
  return nullptr;
}

}  // namespace dragonet::qnn
