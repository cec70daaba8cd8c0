// Where a tensor lives while a list of steps runs. A method's plan and a CPU partition both use it.
#pragma once

#include <span>
#include <vector>

#include "base/tensor.h"
#include "format/container.h"

namespace dragonet {

// The kind of memory that holds a slot.
enum class Home {
  kInput,
  kOutput,
  kArena,
  kConstant,
  kState,
  kComputed,  // A result whose shape varies, which stays in the memory of the step that computed it.
};

inline std::span<const std::string_view> names_of(Home /*tag*/) {
  static constexpr std::array<std::string_view, 6> kNames = {"input",    "output", "arena",
                                                             "constant", "state",  "computed"};
  return kNames;
}

using SlotId = int32_t;

// One tensor of a plan or a partition, and its place in memory.
struct Slot {
  TensorType type;
  Home home = Home::kArena;
  int64_t at = 0;        // The byte offset in the arena; otherwise the number of the input, output, constant or state.
  bool dynamic = false;  // The shape varies from run to run, and `type` has an example's.

  void fields(auto& field) {
    field("type", type);
    field("home", home);
    field("at", at);
    field("dynamic", dynamic);
  }
};

// What the slots of one list of steps may refer to.
struct SlotBounds {
  std::span<const TensorType> inputs, outputs, states;
  std::span<const Bytes> constants;
  int64_t arena_bytes = 0;
};

// Checks that every slot lies wholly inside its home, and fetches those that are constants.
Status validate_slots(std::span<const Slot> slots, const SlotBounds& bounds);
// Returns the types of the slots numbered `ids`. Fails if a slot does not exist, or if `written` and it is read-only.
Result<std::vector<TensorType>> slot_types(std::span<const Slot> slots, std::span<const SlotId> ids, bool written);

// The memory behind validated slots during one run.
struct SlotMemory {
  std::span<const TensorView> inputs, outputs, states;
  std::span<const Bytes> constants;
  std::byte* arena = nullptr;
  std::span<const TensorView> computed;  // One for each slot.

  TensorView view(std::span<const Slot> slots, SlotId id) const;
  // Fills the front of `views`, and returns that part.
  std::span<const TensorView> gather(std::span<const Slot> slots, std::span<const SlotId> ids,
                                     std::span<TensorView> views) const;
};

}  // namespace dragonet
