#include "backends/qnn/compile/workarounds.h"

#include <atomic>

namespace dragonet::qnn {
namespace {

struct WorkaroundState {
  std::atomic<bool> is_disabled, has_applied;
};

std::array<WorkaroundState, kWorkarounds.size()> workaround_states;

}  // namespace

Result<WorkaroundId> WorkaroundId::find(std::string_view name) {
  const auto found = std::ranges::find(kWorkarounds, name, &Workaround::name);
  DGN_REQUIRE(found != kWorkarounds.end(), "there is no workaround '", name, "'");
  return WorkaroundId(static_cast<size_t>(found - kWorkarounds.begin()));
}

bool works_around(WorkaroundId id) {
  WorkaroundState& state = workaround_states[id.row];
  if (state.is_disabled) return false;
  state.has_applied = true;
  return true;
}

void disable_workaround(WorkaroundId id) { workaround_states[id.row].is_disabled = true; }

std::vector<std::string_view> take_applied_workarounds() {
  std::vector<std::string_view> names;
  for (size_t row = 0; row < kWorkarounds.size(); ++row) {
    if (workaround_states[row].has_applied.exchange(false)) names.push_back(kWorkarounds[row].name);
  }
  return names;
}

}  // namespace dragonet::qnn
