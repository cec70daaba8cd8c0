#include "compiler/check/probe_tolerance.h"

#include <algorithm>
#include <cmath>

#include "base/extremes.h"
#include "compiler/check/probe_noise.h"
#include "compiler/trial/accuracy.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "runtime/probe.h"

namespace dragonet {

Result<Tensor> jittered(const Tensor& tensor, const Jitter& jitter, ValueId id) {
  DGN_LET(Tensor moved, Tensor::allocate(tensor.type));
  const TensorView from = tensor.view();
  const TensorView to = moved.view();
  const auto move = [&, first = static_cast<uint64_t>(id) << 32U](int64_t i, double value) {
    if (!std::isfinite(value) || (value == 0 && jitter.keeps_zeros)) return value;
    const double share = static_cast<double>(scrambled(first + i) >> 40U) * 0x1p-23 - 1;
    return value + share * (std::fabs(value) * jitter.relative + jitter.absolute);
  };
  const int64_t count = tensor.type.elements();
  if (tensor.type.dtype == DType::kFloat32) {
    for (int64_t i = 0; i < count; ++i) to.as<float>()[i] = static_cast<float>(move(i, from.as<float>()[i]));
  } else {
    for (int64_t i = 0; i < count; ++i) to.set(i, move(i, from.get(i)));
  }
  return moved;
}

void widen_softmax_weights(const Graph& graph, Roundings& roundings) {
  constexpr Encoding kWide{16, 0x1p-16, 0};
  std::vector<bool> is_weights(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const auto* softmax = node.op.as<ops::Softmax>();
    const bool reads = !node.inputs.empty() && is_weights[node.inputs[0]];
    const bool gives = (softmax != nullptr && !softmax->logarithm) || (reads && node.op.as<ops::Reshape>() != nullptr);
    if (gives) is_weights[node.outputs[0]] = true;
    if (!(reads || gives) || !node.quantization || node.quantization->weight) continue;
    Quantization wide = *node.quantization;
    if (reads && wide.input(0).bits == 8) wide.inputs[0] = kWide;
    if (gives && wide.output.bits == 8) wide.output = kWide;
    roundings[index].integers = std::make_shared<Quantization>(std::move(wide));
  }
}

std::optional<schema::Expectation> expectation_for(const TensorView& simulated, const TensorView& strayed) {
  // The self-test only looks for a broken device, so any result within 20 dB passes.
  constexpr double kLeastShare = 0.1, kMostShare = 0.6;
  const int64_t count = simulated.type.elements();
  double signal = 0;
  double noise = 0;
  for (int64_t i = 0; i < count; ++i) {
    const double value = simulated.get(i);
    const double error = value - strayed.get(i);
    signal += value * value;
    noise += error * error;
  }
  // The fewer the elements, the more their noise varies by chance.
  const double margin = 2.5 + 16 / std::sqrt(static_cast<double>(count));
  const double allowed = std::max(kLeastShare * std::sqrt(signal), margin * std::sqrt(noise));
  // A result with a mask's fills cannot be compared, since an accelerator uses different fills.
  if (!std::isfinite(signal + noise) || !(allowed > 0) || extremes_of(simulated).low <= -kLeastFill)
    return std::nullopt;
  // The unit has few significant bits, so that the file's bytes do not depend on how this machine rounds.
  const double step = power_of_two_within(allowed / kProbeTolerance) / 4;
  schema::Expectation expected{.unit = std::ceil(allowed / kProbeTolerance / step) * step};
  double squares = 0;
  for (const double sum : probe_sums(simulated)) {
    const double units = std::clamp(std::nearbyint(sum / expected.unit), -1e9, 1e9);
    expected.sums.push_back(static_cast<int32_t>(units));
    squares += units * units;
  }
  return kProbeTolerance <= kMostShare * std::sqrt(squares) ? std::optional(expected) : std::nullopt;
}

}  // namespace dragonet
