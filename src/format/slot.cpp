#include "format/slot.h"

namespace dragonet {
namespace {

// A slot may view its home under another shape, as a reshape does. It may also view just the first pages of a state.
bool fits(const Slot& slot, std::span<const TensorType> homes) {
  return slot.at < std::ssize(homes) && homes[slot.at].dtype == slot.type.dtype &&
         (homes[slot.at].bytes() == slot.type.bytes() ||
          (slot.home == Home::kState && homes[slot.at].bytes() > slot.type.bytes()));
}

bool fits(const Slot& slot, const SlotBounds& bounds) {
  switch (slot.home) {
    case Home::kInput: return fits(slot, bounds.inputs);
    case Home::kOutput: return fits(slot, bounds.outputs);
    case Home::kState: return fits(slot, bounds.states);
    case Home::kConstant:
      return slot.at < std::ssize(bounds.constants) && bounds.constants[slot.at].size() == slot.type.bytes();
    case Home::kComputed: return slot.dynamic;
    case Home::kArena:
      return slot.at % size_of(slot.type.dtype) == 0 && slot.at <= bounds.arena_bytes - slot.type.bytes();
  }
  return false;
}

}  // namespace

Status validate_slots(std::span<const Slot> slots, const SlotBounds& bounds) {
  DGN_REQUIRE(bounds.arena_bytes >= 0, "an arena has a negative size");
  DGN_TRY(expect_at_most(kMaxArenaBytes, bounds.arena_bytes, "bytes in an arena"));
  for (const Slot& slot : slots) {
    DGN_TRY(slot.type.validate());
    DGN_REQUIRE(!slot.dynamic || slot.home == Home::kInput || slot.home == Home::kComputed,
                "a tensor with a dynamic shape is stored in fixed-size memory");
    DGN_REQUIRE(slot.at >= 0 && fits(slot, bounds), "a tensor ", slot.type, " does not fit in its ",
                names_of(slot.home)[static_cast<size_t>(slot.home)]);
    if (slot.home == Home::kConstant) DGN_TRY(bounds.constants[slot.at].fetch());
  }
  return {};
}

Result<std::vector<TensorType>> slot_types(std::span<const Slot> slots, std::span<const SlotId> ids, bool written) {
  std::vector<TensorType> types;
  for (const SlotId id : ids) {
    DGN_REQUIRE(id >= 0 && id < std::ssize(slots), "there is no tensor ", id);
    DGN_REQUIRE(!written || (slots[id].home != Home::kInput && slots[id].home != Home::kConstant), "tensor ", id,
                " is read-only");
    types.push_back(slots[id].type);
  }
  return types;
}

TensorView SlotMemory::view(std::span<const Slot> slots, SlotId id) const {
  const Slot& slot = slots[id];
  switch (slot.home) {
    case Home::kComputed: return computed[id];
    case Home::kInput: return slot.dynamic ? inputs[slot.at] : TensorView{slot.type, inputs[slot.at].data};
    case Home::kOutput: return {slot.type, outputs[slot.at].data};
    case Home::kState: return {slot.type, states[slot.at].data};
    case Home::kConstant: return {slot.type, const_cast<std::byte*>(constants[slot.at].data())};
    case Home::kArena: break;
  }
  return {slot.type, arena + slot.at};
}

std::span<const TensorView> SlotMemory::gather(std::span<const Slot> slots, std::span<const SlotId> ids,
                                               std::span<TensorView> views) const {
  for (size_t i = 0; i < ids.size(); ++i) views[i] = view(slots, ids[i]);
  return views.first(ids.size());
}

}  // namespace dragonet
