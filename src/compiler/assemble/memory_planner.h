#pragma once

#include <vector>

#include "compiler/graph/constant_pool.h"
#include "compiler/graph/graph.h"
#include "format/slot.h"

namespace dragonet {

// A buffer that must keep its contents from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first, last;
};

struct Arena {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Gives each buffer an offset in one arena. Two buffers overlap only if their lifetimes do not.
Arena plan_arena(std::span<const Lifetime> buffers);

// Assigns each value of a graph a slot in memory. The caller records the steps in the order in which they run.
class SlotPlanner {
 public:
  SlotPlanner(const Graph& graph, ConstantPool& pool);

  // Fixes where a value lives. Without a pin, a constant goes to the pool, and any other static value to the arena.
  void pin(ValueId id, Home home, int64_t at);
  bool is_pinned(ValueId id) const { return pins_[root(id)].has_value(); }
  // Makes `view` share the memory of `of`.
  void alias(ValueId view, ValueId of) { roots_[view] = root(of); }
  // Returns the slots of values that the current step reads or writes, and extends their lifetimes to that step.
  std::vector<SlotId> use(std::span<const ValueId> ids);
  void next_step() { ++step_; }

  struct Plan {
    std::vector<Slot> slots;
    int64_t arena_bytes = 0;
  };
  Plan finish();

 private:
  struct Pin {
    Home home;
    int64_t at;
  };
  ValueId root(ValueId id) const { return roots_[id]; }

  const Graph& graph_;
  ConstantPool& pool_;
  ValueIds roots_;
  std::vector<std::optional<Pin>> pins_;
  std::vector<SlotId> slot_of_;  // -1 until the value is used.
  std::vector<int> buffer_of_;   // -1 until the value is used. Set only for roots in the arena.
  ValueIds slot_values_;
  std::vector<Lifetime> buffers_;
  int step_ = 0;
};

}  // namespace dragonet
