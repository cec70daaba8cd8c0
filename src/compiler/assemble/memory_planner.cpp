#include "compiler/assemble/memory_planner.h"

#include <numeric>

namespace dragonet {

Arena plan_arena(std::span<const Lifetime> buffers) {
  // This is Pisarchyk and Lee's "greedy by size": from the largest buffer down, each takes the lowest gap between the
  // buffers that are alive at the same time.
  std::vector<int> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](int index) { return buffers[index].bytes; });

  int steps = 0;
  for (const Lifetime& buffer : buffers) steps = std::max(steps, buffer.last + 1);
  using Range = std::pair<int64_t, int64_t>;
  std::vector<std::vector<Range>> taken_at(steps);
  Arena arena{std::vector<int64_t>(buffers.size())};
  for (const int index : order) {
    const Lifetime& buffer = buffers[index];
    const auto alive = std::span(taken_at).subspan(buffer.first, buffer.last - buffer.first + 1);
    std::vector<Range> taken;
    for (const auto& ranges : alive) taken.insert(taken.end(), ranges.begin(), ranges.end());
    std::ranges::sort(taken);
    const int64_t size = round_up(buffer.bytes, kAlignment);
    int64_t offset = 0;
    for (const auto& [start, end] : taken) {
      if (offset + size <= start) break;
      offset = std::max(offset, end);
    }
    for (auto& ranges : alive) {
      // Extending a neighbour keeps the lists short when many buffers live together.
      const auto below = std::ranges::find(ranges, offset, &Range::second);
      if (below != ranges.end()) {
        below->second += size;
      } else {
        ranges.emplace_back(offset, offset + size);
      }
    }
    arena.offsets[index] = offset;
    arena.bytes = std::max(arena.bytes, offset + size);
  }
  return arena;
}

SlotPlanner::SlotPlanner(const Graph& graph, ConstantPool& pool)
    : graph_(graph),
      pool_(pool),
      roots_(graph.values.size()),
      pins_(graph.values.size()),
      slot_of_(graph.values.size(), -1),
      buffer_of_(graph.values.size(), -1) {
  std::iota(roots_.begin(), roots_.end(), 0);
}

void SlotPlanner::pin(ValueId id, Home home, int64_t at) { pins_[root(id)] = {home, at}; }

std::vector<SlotId> SlotPlanner::use(std::span<const ValueId> ids) {
  std::vector<SlotId> slots;
  for (const ValueId id : ids) {
    if (slot_of_[id] < 0) {
      slot_of_[id] = static_cast<SlotId>(slot_values_.size());
      slot_values_.push_back(id);
    }
    slots.push_back(slot_of_[id]);
    const ValueId owner = root(id);
    if (!is_pinned(owner) && graph_.is_constant(owner))
      pin(owner, Home::kConstant, pool_.add(graph_.constant(owner).bytes));
    if (!is_pinned(owner) && graph_.is_dynamic(owner)) pin(owner, Home::kComputed, 0);
    if (is_pinned(owner)) continue;
    if (buffer_of_[owner] < 0) {
      buffer_of_[owner] = static_cast<int>(buffers_.size());
      buffers_.push_back({graph_.type(owner).bytes(), step_, step_});
    }
    buffers_[buffer_of_[owner]].last = step_;
  }
  return slots;
}

SlotPlanner::Plan SlotPlanner::finish() {
  const Arena arena = plan_arena(buffers_);
  Plan plan{{}, arena.bytes};
  for (const ValueId id : slot_values_) {
    const std::optional<Pin>& fixed = pins_[root(id)];
    const Pin place = fixed ? *fixed : Pin{Home::kArena, arena.offsets[buffer_of_[root(id)]]};
    plan.slots.push_back(
        {graph_.type(id), place.home, place.at, graph_.is_dynamic(id) || place.home == Home::kComputed});
  }
  return plan;
}

}  // namespace dragonet
