#include "compiler/ranges/stages.h"

#include "base/extremes.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/sites.h"
#include "compiler/ranges/rescale.h"

namespace dragonet::ranges {
namespace {

// Raises each site's peak to the largest magnitude that it has on a few calibration inputs.
Status measure_sites(const Tracer& tracer, int method, const quantize::Sites& sites, std::vector<double>& peaks) {
  // A decoder's largest activations come with a prompt's first token, so more calls would show little more.
  constexpr int64_t kMostCalls = 2;
  const Calibration& calibration = tracer.model.calibration.at(tracer.method.signature);
  const int64_t modes = tracer.method.recipe.modes;
  const int64_t count = calibration.count - (modes > 1 ? calibration.held_out : 0);
  std::vector<Tracer::Call> calls(std::min(count, kMostCalls * modes));
  for (int64_t i = 0; i < std::ssize(calls); ++i) {
    DGN_LET(calls[i].inputs, calibration.read(i * count / std::ssize(calls)));
  }
  DGN_TRY(tracer.run_together(calls, [&](const Node* node, std::span<Tensors> values) {
    if (node != nullptr && tracer.method.recipe.keeps_in_floats(*node)) return Status();
    for (const ValueId id : node != nullptr ? node->outputs : tracer.method.graph.inputs) {
      for (const Tensors& call : values) {
        const double peak = is_float(call[id].type.dtype) ? extremes_of(call[id].view()).magnitude() : 0;
        if (peak < kInfinity) peaks[sites.of(method, id)] = std::max(peaks[sites.of(method, id)], peak);
      }
    }
    return Status();
  }));
  return {};
}

}  // namespace

Status rewrite_stages(Model& model, const Target& target, const Runner& runner) {
  if (!target.accelerator || target.is_fp32()) return {};
  std::vector<int> stages;
  for (int method = 0; method < std::ssize(model.methods); ++method) {
    if (model.methods[method].recipe.is_stage()) stages.push_back(method);
  }
  for (const int method : stages) DGN_TRY(passes::stabilize(model.methods[method].graph));
  if (stages.empty() || !target.has_fp16) return {};

  const quantize::Sites sites(model);
  std::vector<double> by_site(sites.count());
  for (const int method : stages) {
    if (model.methods[method].audience == Audience::kCalibration)
      DGN_TRY(measure_sites({model, model.methods[method], target, runner}, method, sites, by_site));
  }
  for (const int method : stages) {
    Graph& graph = model.methods[method].graph;
    std::vector<double> peaks(graph.values.size());
    for (ValueId id = 0; id < std::ssize(peaks); ++id) {
      if (sites.of(method, id) >= 0) peaks[id] = by_site[sites.of(method, id)];
    }
    DGN_TRY(rescale(graph, peaks));
  }
  return {};
}

}  // namespace dragonet::ranges
