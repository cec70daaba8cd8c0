#include "ops/fourier.h"

#include <cmath>

#include "ops/fourier_plan.h"

namespace dragonet::ops {
namespace {

// Unlike other reference kernels, this one allocates an FFT plan, because the direct DFT takes quadratic time. Only the
// compiler calls it on tensors that are not empty. On a device, the fast kernel takes all of those.
Status transform_in_doubles(const FourierLines& lines, Views inputs, Views outputs) {
  if (outputs[0].type.elements() == 0) return {};
  const MemoryBudget memory;
  DGN_LET(const auto plan, FourierPlan<double>::make(lines, memory));
  DGN_LET(const Buffer scratch, memory.allocate(plan.scratch_elements() * static_cast<int64_t>(sizeof(double))));
  for (int64_t tile = 0; tile < plan.tiles(); ++tile) plan.run(tile, inputs, outputs[0], scratch.as<double>());
  return {};
}

double transform_work(int64_t length, const TensorType& result) {
  return static_cast<double>(result.elements()) * std::log2(2.0 * static_cast<double>(length));
}

template <class T>
void add_frames(const TensorView& frames, int64_t hop, const TensorView& signals) {
  const int64_t count = frames.shape()[1];
  const int64_t length = frames.shape()[2];
  std::fill_n(signals.as<T>(), signals.type.elements(), T{});
  for (int64_t frame = 0; frame < frames.shape()[0] * count; ++frame) {
    const T* from = frames.as<T>() + frame * length;
    T* to = signals.as<T>() + frame / count * signals.shape()[1] + frame % count * hop;
    for (int64_t i = 0; i < length; ++i) to[i] += from[i];
  }
}

}  // namespace

Status Dft::validate() const {
  DGN_TRY(media::expect_fft_length(length));
  DGN_REQUIRE(normalization >= 0 && normalization <= 2, "the normalization must be 0, 1 or 2, not ", normalization);
  return {};
}

double Dft::scale() const { return std::pow(static_cast<double>(length), -0.5 * static_cast<double>(normalization)); }

Result<Types> Fft::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_floats(inputs));
  DGN_TRY(expect_axis(axis, inputs[0]));
  DGN_TRY(dft.validate());
  TensorType result = inputs[0];
  DGN_REQUIRE(result.shape[axis] == dft.size_in(), "the input must have ", dft.size_in(), " elements along axis ",
              axis);
  result.shape[axis] = dft.size_out();
  return Types{result};
}

Status Fft::evaluate(Views inputs, Views outputs) const {
  return transform_in_doubles(lines_of(*this, inputs[0].shape()), inputs, outputs);
}

double Fft::work(TypeList /*inputs*/, TypeList outputs) const { return transform_work(dft.length, outputs[0]); }

Interval Fft::bound(Intervals operands, TypeList /*inputs*/) const {
  return operands[0] * around_zero(2 * static_cast<double>(dft.length) * dft.scale());
}

Result<Types> Stft::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_floats(inputs));
  DGN_TRY(expect_same_dtype(inputs));
  DGN_REQUIRE(inputs[0].rank() == 2 && inputs[1].rank() == 1 && hop > 0,
              "the signals must have 2 axes, the window 1, and the hop must be positive");
  const Dft frame = dft(inputs[1].shape[0]);
  DGN_TRY(frame.validate());
  const int64_t samples = inputs[0].shape[1];
  DGN_REQUIRE(samples >= frame.length, "the signal has ", samples, " samples, but one frame needs ", frame.length);
  return Types{{inputs[0].dtype, {inputs[0].shape[0], frame.size_out(), (samples - frame.length) / hop + 1}}};
}

Status Stft::evaluate(Views inputs, Views outputs) const {
  return transform_in_doubles(lines_of(*this, inputs[0].shape(), inputs[1].shape()[0]), inputs, outputs);
}

double Stft::work(TypeList inputs, TypeList outputs) { return transform_work(inputs[1].shape[0], outputs[0]); }

Interval Stft::bound(Intervals operands, TypeList inputs) const {
  const Dft frame = dft(inputs[1].shape[0]);
  return operands[0] * operands[1] * around_zero(static_cast<double>(frame.length) * frame.scale());
}

Result<Types> OverlapAdd::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  const auto& [dtype, shape] = inputs[0];
  DGN_REQUIRE((dtype == DType::kFloat32 || dtype == DType::kFloat64) && shape.size() == 3 && shape[1] > 0,
              "the input must be float32 or float64 [batch, frames, length], with at least one frame");
  DGN_TRY(media::expect_fft_length(shape[2]));
  DGN_REQUIRE(hop > 0 && hop <= shape[2], "the hop must be from 1 to the frame length, not ", hop);
  return Types{{dtype, {shape[0], (shape[1] - 1) * hop + shape[2]}}};
}

Status OverlapAdd::evaluate(Views inputs, Views outputs) const {
  (inputs[0].type.dtype == DType::kFloat32 ? add_frames<float> : add_frames<double>)(inputs[0], hop, outputs[0]);
  return {};
}

Interval OverlapAdd::bound(Intervals operands, TypeList inputs) const {
  return operands[0] * Interval{1, static_cast<double>(divide_up(inputs[0].shape[2], hop))};
}

void add_fourier(OpRegistry& registry) {
  registry.add<Fft>();
  registry.add<Stft>();
  registry.add<OverlapAdd>();
}

}  // namespace dragonet::ops
