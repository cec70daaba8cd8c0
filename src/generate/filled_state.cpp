#include "generate/filled_state.h"

namespace dragonet::llm {
namespace {

// Returns a write to the state, preferring a write of rows. Returns null if the state never changes.
const schema::StateWrite* write_to(const Program& program, int32_t index) {
  const schema::StateWrite* found = nullptr;
  for (const schema::Plan& plan : program.variant().plans) {
    for (const schema::StateWrite& write : plan.state_writes) {
      if (write.state == index && (found == nullptr || write.position >= 0)) found = &write;
    }
  }
  return found;
}

}  // namespace

void visit_filled(const Program& program, const Rewinding& rewinding, int32_t index, std::byte* data, Fill fill,
                  const VisitBytes& visit) {
  const TensorType& type = program.file().program.states[index].type;
  const schema::StateWrite* write = write_to(program, index);
  if (write == nullptr || fill.tokens == 0 || type.bytes() == 0) return;
  const bool has_rows = write->position >= 0;
  const bool forgets = std::ranges::count(rewinding.states, index) > 0;
  if (type.rank() != 4 || (forgets && !has_rows)) return visit({data, static_cast<size_t>(type.bytes())});

  const CacheLayout layout = has_rows ? write->rows.layout : CacheLayout::kRows;
  const Shape& shape = type.shape;
  const int64_t slots = shape[2] * (layout == CacheLayout::kRows ? 1 : shape[0]);
  // A ring's other slots hold padding or rolled-back tokens, which must not be saved to a file.
  const int64_t first = forgets ? std::clamp<int64_t>(fill.written - slots, 0, fill.tokens) : 0;
  const int64_t used = std::min(fill.tokens - first, slots);
  if (layout == CacheLayout::kRows) {
    const int64_t head_bytes = type.bytes() / (shape[0] * shape[1]);
    const int64_t row_bytes = head_bytes / slots;
    const int64_t start = first % slots;
    const int64_t before_wrap = std::min(used, slots - start);
    for (int64_t at = 0; at < type.bytes(); at += head_bytes) {
      visit({data + at + start * row_bytes, static_cast<size_t>(before_wrap * row_bytes)});
      visit({data + at, static_cast<size_t>((used - before_wrap) * row_bytes)});
    }
    return;
  }
  const PageLayout pages(layout, shape);
  const int64_t run = layout == CacheLayout::kPages      ? pages.width
                      : layout == CacheLayout::kKeyTiles ? PageLayout::kRun
                                                         : 1;
  for (int64_t head = 0; head < pages.heads; ++head) {
    for (int64_t position = first; position < first + used; ++position) {
      for (int64_t channel = 0; channel < pages.width; channel += run)
        visit({data + pages.offset(head, position % slots, channel), static_cast<size_t>(run)});
    }
  }
}

}  // namespace dragonet::llm
