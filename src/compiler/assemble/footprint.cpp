#include "compiler/assemble/footprint.h"

#include <cmath>
#include <set>

#include "base/log.h"
#include "compiler/assemble/weight_sizes.h"
#include "compiler/graph/layers.h"

namespace dragonet {
namespace {

struct Footprint {
  int64_t weights = 0, spill = 0, state = 0, ports = 0;

  int64_t total() const { return weights + spill + state + ports; }
};

std::string in_megabytes(int64_t bytes) { return cat(std::llround(static_cast<double>(bytes) / 1e6), " MB"); }

std::string to_string(const Footprint& own) {
  return cat(in_megabytes(own.total()), " (", in_megabytes(own.weights), " of weights, ",
             own.spill > 0 ? cat(in_megabytes(own.spill), " of spill buffer, ") : "", in_megabytes(own.state),
             " of state, ", in_megabytes(own.ports), " of inputs and outputs)");
}

// An accelerator holds no float in more than 16 bits, and no integer in more than 32.
int64_t port_bytes(const TensorType& type) {
  return std::min(type.bytes(), type.elements() * (is_float(type.dtype) ? 2 : 4));
}

int64_t state_bytes(const Model& model, const std::set<int64_t>& states) {
  int64_t bytes = 0;
  for (const int64_t state : states) bytes += model.states[state].initial.type.bytes();
  return bytes;
}

Status expect_to_fit(const Footprint& footprint, const Model& model, const Target& target) {
  const WeightLimits limits = target.first_choice().weight_limits();
  if (footprint.total() <= limits.mapped_bytes) return {};
  std::vector<std::string> ways;
  const bool generates = model.language_model.as<Tree::Map>() != nullptr;
  // A remedy is suggested only if the part that it shrinks is more than half the size of the excess.
  const int64_t excess = footprint.total() - limits.mapped_bytes;
  if (2 * footprint.weights > excess && !limits.are_shared && model.methods.size() > 1)
    ways.emplace_back("share_weights=True, since each graph otherwise has a copy of the weights");
  if (2 * footprint.weights > excess && target.precision.weight_bits != 4)
    ways.emplace_back(target.precision.weight_bits == 8 ? "precision='w4a16'" : "precision='w8a16' or 'w4a16'");
  if (2 * footprint.state > excess) ways.emplace_back(generates ? "a shorter context" : "smaller buffers");
  if (2 * (footprint.ports + footprint.spill) > excess && !generates) ways.emplace_back("smaller inputs");
  ways.emplace_back("a smaller model, or the target 'cpu'");
  return fail(ErrorCode::kUnsupported, "it needs at least ", footprint,
              " of the NPU's memory, and a process domain there maps only ", in_megabytes(limits.mapped_bytes),
              "; use ", join(ways));
}

Precision precision_asked_of(const Method& method, const Node& node, const Target& target,
                             const CompileOptions& options) {
  const auto given = std::ranges::find(options.overrides, node.origin.module, &Override::module);
  if (given != options.overrides.end()) {
    if (const Result<Precision> own = Precision::parse(given->precision); own.ok()) return *own;
  }
  return method.recipe.precision_of(node, target.precision);
}

}  // namespace

Status expect_estimate_to_fit(const Model& model, const Target& target, const CompileOptions& options) {
  const WeightLimits limits = target.first_choice().weight_limits();
  if (limits.mapped_bytes == INT64_MAX) return {};
  Footprint footprint;
  WeightSizes sizes;
  std::set<const void*> held;
  std::set<int64_t> states;
  for (const Method& method : model.methods) {
    if (method.audience == Audience::kCpu || method.audience == Audience::kCalibration) continue;
    if (!limits.are_shared) held.clear();
    const Graph& graph = method.graph;
    bool is_accelerated = false;
    for (const Node& node : graph.nodes) {
      if (!has_constant_parameters(graph, node) || method.recipe.keeps_on_cpu(node)) continue;
      const Precision precision = precision_asked_of(method, node, target, options);
      if (precision.activations == Activations::kFp32) continue;
      is_accelerated = true;
      const SizedWeight weight = sizes.of(graph, node, precision);
      if (held.insert(weight.identity).second) footprint.weights += weight.bytes;
    }
    if (!is_accelerated) continue;
    states.insert(method.states_read.begin(), method.states_read.end());
    for (size_t i = 0; i < method.input_count(); ++i) footprint.ports += port_bytes(graph.type(graph.inputs[i]));
    for (size_t i = 0; i < method.output_count(); ++i) footprint.ports += port_bytes(graph.type(graph.outputs[i]));
  }
  footprint.state = state_bytes(model, states);
  log_line(cat("In the NPU's memory, ", target.name, " needs at least ", footprint));
  return expect_to_fit(footprint, model, target);
}

Status record_footprint(const Model& model, const Target& target, schema::Variant& variant) {
  for (int32_t backend = 0; backend < std::ssize(variant.backends); ++backend) {
    Tree& summary = variant.backends[backend].summary;
    if (summary.find("weight_bytes") == nullptr) continue;
    Footprint footprint{*summary.find("weight_bytes")->as<int64_t>(),
                        *summary.find("spill_buffer_bytes")->as<int64_t>()};
    std::set<int64_t> states;
    for (const schema::Plan& plan : variant.plans) {
      for (const schema::Step& step : plan.steps) {
        if (step.kind != schema::StepKind::kPartition || step.backend != backend) continue;
        for (const SlotId id : step.outputs) footprint.ports += port_bytes(plan.slots[id].type);
        for (const SlotId id : step.inputs) {
          if (plan.slots[id].home == Home::kState) {
            states.insert(plan.slots[id].at);
          } else {
            footprint.ports += port_bytes(plan.slots[id].type);
          }
        }
      }
    }
    footprint.state = state_bytes(model, states);
    DGN_TRY(expect_to_fit(footprint, model, target));
    Tree::Map entries = *summary.as<Tree::Map>();
    entries.push_back({"memory", Tree::Map{{"weight_bytes", footprint.weights},
                                           {"spill_bytes", footprint.spill},
                                           {"state_bytes", footprint.state},
                                           {"io_bytes", footprint.ports},
                                           {"total_bytes", footprint.total()}}});
    summary = std::move(entries);
  }
  return {};
}

}  // namespace dragonet
