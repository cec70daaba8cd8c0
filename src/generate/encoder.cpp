#include "generate/encoder.h"

#include "generate/method_calls.h"

namespace dragonet::llm {

Status Encoder::open(Session& session, int method) {
  session_ = &session;
  method_ = method;
  const Program& program = session.program();
  const schema::Method& own = program.methods()[method];
  DGN_REQUIRE((own.inputs.size() == 1 || own.inputs.size() == 2) && own.outputs.size() == 1,
              "its method 'encode' must have one or two inputs and one output");
  // The signature has the types of the longest graph.
  source_type_ = own.inputs[0].type;
  DGN_LET(hidden_, allocate_for(program, own.outputs[0].type));
  if (own.inputs.size() == 1) return {};
  for (const schema::Plan& plan : program.variant().plans) {
    if (plan.method == method && !plan.only_for.empty() && plan.only_for[0].rank() == 1)
      lengths_.push_back(plan.only_for[0].shape[0]);
  }
  std::ranges::sort(lengths_);
  DGN_REQUIRE(!lengths_.empty() && source_type_ == TensorType(DType::kInt64, {lengths_.back()}),
              "its method 'encode' takes no tokens");
  DGN_LET(padded_, allocate_for(program, source_type_));
  return {};
}

Status Encoder::encode(const Input& features, Interruption* interruption) {
  return run_into(*session_, method_, {&features, 1}, hidden_.view(), interruption);
}

Status Encoder::encode(std::span<const Token> tokens, Interruption* interruption) {
  int64_t count = std::ssize(tokens);
  const auto length = std::ranges::lower_bound(lengths_, count);
  DGN_REQUIRE(count > 0 && length != lengths_.end(), "the encoder has no graph for ", count, " tokens");
  const TensorView padded{{DType::kInt64, {*length}}, padded_.view().data};
  // The padding repeats the last token, so that its rows stay within the calibrated ranges.
  std::fill_n(std::ranges::copy(tokens, padded.as<int64_t>()).out, *length - count, tokens.back());
  return run_into(*session_, method_, std::array{Input{padded}, scalar_input(count)}, hidden_.view(), interruption);
}

}  // namespace dragonet::llm
