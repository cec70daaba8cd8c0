#include "compiler/check/references.h"

#include "compiler/trial/accuracy.h"

namespace dragonet {
namespace {

using States = std::vector<StateVariable>;

// `tracks` holds the states that each reference of the previous graph has left.
Status check_graph(const Tracer& tracer, std::vector<States>& tracks) {
  const Method& method = tracer.method;
  const std::vector<Reference>& references = method.recipe.references;
  tracks.resize(references.size(), tracer.model.states);
  std::vector<Tracer::Call> calls;
  for (size_t i = 0; i < references.size(); ++i) {
    if (!references[i].continues) tracks[i] = tracer.model.states;
    calls.push_back({references[i].inputs});
    for (const int state : method.states_read) calls.back().inputs.push_back(tracks[i][state].initial);
  }
  DGN_LET(const auto results, tracer.run_together(calls, {}));
  for (size_t i = 0; i < references.size(); ++i) {
    for (size_t k = 0; k < method.output_count(); ++k) {
      const double decibels = compare(references[i].expected[k].view(), results[i][k].view()).decibels;
      if (decibels >= method.recipe.reference_decibels) continue;
      return fail(ErrorCode::kUnsupported, "in fp32, its method '", tracer.model.signatures[method.signature].name,
                  "' does not give the original model's result", references[i].continues ? " from its state" : "", " (",
                  describe_decibels(decibels), ", where ", method.recipe.reference_decibels,
                  " are needed). If its KV cache is quantized or in fp16, pass kv_cache='fp32'; otherwise the model "
                  "does something "
                  "that Dragonet cannot reproduce, so please report it");
    }
    for (size_t k = 0; k < method.states_written.size(); ++k)
      tracks[i][method.states_written[k]].initial = results[i][method.output_count() + k];
  }
  return {};
}

}  // namespace

Status check_references(const Model& model, const Target& target, const Runner& runner) {
  std::vector<States> tracks;
  for (const Method& method : model.methods) {
    if (!method.recipe.references.empty()) DGN_TRY(check_graph({model, method, target, runner}, tracks));
  }
  return {};
}

}  // namespace dragonet
