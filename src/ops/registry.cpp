#include "ops/binary.h"
#include "ops/cache.h"
#include "ops/control.h"
#include "ops/conv.h"
#include "ops/creation.h"
#include "ops/custom.h"
#include "ops/detection.h"
#include "ops/dynamic.h"
#include "ops/fourier.h"
#include "ops/grid_sample.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/op.h"
#include "ops/order.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/quantized_tensors.h"
#include "ops/reduce.h"
#include "ops/resize.h"
#include "ops/rotary.h"
#include "ops/unary.h"

namespace dragonet {

const OpRegistry& OpRegistry::instance() {
  // The families are listed here rather than registering themselves, so a static library needs no whole-archive
  // linking.
  static const OpRegistry registry = [] {
    OpRegistry all;
    for (const auto add_family : {ops::add_binary,   ops::add_cache,    ops::add_control,   ops::add_conv,
                                  ops::add_creation, ops::add_custom,   ops::add_dynamic,   ops::add_grid_sample,
                                  ops::add_indexing, ops::add_matmul,   ops::add_movement,  ops::add_norm,
                                  ops::add_order,    ops::add_pool,     ops::add_quantized, ops::add_quantized_tensors,
                                  ops::add_reduce,   ops::add_resize,   ops::add_rotary,    ops::add_unary,
                                  ops::add_fourier,  ops::add_detection}) {
      add_family(all);
    }
    return all;
  }();
  return registry;
}

Result<Op> OpRegistry::make(std::string_view name, const Tree& attributes) const {
  for (const Entry& entry : entries_) {
    if (entry.prototype.name() != name) continue;
    Result<Op> op = entry.make(entry.prototype, attributes);
    if (!op.ok()) return op.error().within(name);
    return op;
  }
  if (!is_built(name)) {
    return fail(ErrorCode::kUnavailable, "this build of Dragonet lacks the operator '", name,
                "'; add the program's list to DRAGONET_OPERATORS, and build again");
  }
  return fail(ErrorCode::kUnsupported, "the operator '", name, "' is unknown");
}

std::vector<std::string_view> OpRegistry::names() const {
  std::vector<std::string_view> names;
  names.reserve(entries_.size());
  for (const Entry& entry : entries_) names.push_back(entry.prototype.name());
  return names;
}

}  // namespace dragonet
