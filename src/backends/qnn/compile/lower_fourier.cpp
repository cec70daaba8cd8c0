// Lowers Fourier transforms to matmuls with DFT matrices.
#include <cmath>
#include <numbers>

#include "backends/qnn/compile/lowering.h"
#include "ops/fourier.h"

namespace dragonet::qnn {
namespace {

// A complex transform of this length has a matrix of 8 MB.
constexpr int64_t kMostTransformLength = 1024;
constexpr const char* kTooLongTransform = "a Fourier transform of over 1,024 points is faster on the CPU";
// Framing and overlap-add take an operator for each frame that covers a sample.
constexpr int64_t kMostOverlap = 16;
constexpr const char* kTooMuchOverlap = "the NPU takes at most 16 overlapping frames";

// Returns the unscaled DFT matrix's entry from the input's element `from` to the result's element `to`.
double dft_coefficient(const ops::Dft& dft, int64_t from, int64_t to) {
  const int64_t j = from % dft.points_in();
  const int64_t k = to % dft.points_out();
  const double turns = static_cast<double>(j * k % dft.length) / static_cast<double>(dft.length);
  // Reading an imaginary part turns the factor by a quarter, and writing one turns it back.
  const int64_t quarters = from / dft.points_in() - to / dft.points_out();
  const double angle = 2 * std::numbers::pi * ((dft.inverse ? turns : -turns) + static_cast<double>(quarters) / 4);
  // Most bins of a real signal also stand for their mirror images.
  const bool is_mirrored = dft.real && dft.inverse && j != 0 && 2 * j != dft.length;
  return (is_mirrored ? 2 : 1) * std::cos(angle);
}

// Transforms the last axis of `x`, after multiplying element j by `weight_of(j)`.
Ref times_dft(Writer& w, const ops::Dft& dft, const Ref& x, const std::function<double(int64_t)>& weight_of) {
  const int64_t width = dft.size_out();
  const double scale = dft.scale();
  return matmul(w, x, w.tabulate(x.element, {dft.size_in(), width}, [&](int64_t i) {
    return scale * weight_of(i / width) * dft_coefficient(dft, i / width, i % width);
  }));
}

Ref lower_fft(Writer& w, const ops::Fft& op, const Ref& x) {
  if (op.dft.length > kMostTransformLength) return w.refuse(kTooLongTransform);
  const AxisSplit split(x.shape, op.axis);
  const Ref rows = transpose(w, x.as({split.outer, split.length, split.inner}), {0, 2, 1});
  return transpose(w, times_dft(w, op.dft, rows, [](int64_t /*index*/) { return 1.0; }), {0, 2, 1});
}

// Adds zeros at both ends of one axis.
Ref pad_with_zeros(Writer& w, const Ref& x, int axis, int64_t before, int64_t after) {
  if (before == 0 && after == 0) return x;
  ops::Pad op{.before = Dims::filled(x.rank(), 0), .after = Dims::filled(x.rank(), 0)};
  op.before[axis] = before;
  op.after[axis] = after;
  Shape shape = x.shape;
  shape[axis] += before + after;
  return pad(w, x, op, shape);
}

// Cuts the signal into blocks of one hop, so that a frame is a few neighbouring blocks side by side.
Ref lower_stft(Writer& w, const ops::Stft& op, Ref x, const Ref& window, int64_t frames) {
  const int64_t length = window.shape[0];
  const int64_t hop = frames > 1 ? op.hop : length;
  const int64_t overlap = divide_up(length, hop);
  if (length > kMostTransformLength) return w.refuse(kTooLongTransform);
  if (overlap > kMostOverlap) return w.refuse(kTooMuchOverlap);
  if (!window.constant) return w.refuse("the NPU takes only a constant window");
  const int64_t blocks = frames + overlap - 1;
  const int64_t missing = blocks * hop - x.shape[1];
  x = missing < 0 ? slice(w, x, 1, 0, blocks * hop) : pad_with_zeros(w, x, 1, 0, missing);
  x = x.as({x.shape[0], blocks, hop});
  std::vector<Ref> parts;
  for (int64_t i = 0; i < overlap; ++i)
    parts.push_back(slice(w, slice(w, x, 1, i, frames), 2, 0, std::min(hop, length - i * hop)));
  const TensorView weights = window.constant->view();
  const Ref spectra = times_dft(w, op.dft(length), concat(w, parts, 2), [&](int64_t j) { return weights.get(j); });
  return transpose(w, spectra, {0, 2, 1});
}

// Cuts each frame into blocks of one hop, and adds the blocks that fall on the same samples.
Ref lower_overlap_add(Writer& w, int64_t hop, const Ref& x, int64_t samples) {
  const int64_t length = x.shape[2];
  const int64_t overlap = divide_up(length, hop);
  if (overlap > kMostOverlap) return w.refuse(kTooMuchOverlap);
  const Ref whole_blocks = pad_with_zeros(w, x, 2, 0, overlap * hop - length);
  Ref sum;
  for (int64_t i = 0; i < overlap; ++i) {
    const Ref part = pad_with_zeros(w, slice(w, whole_blocks, 2, i * hop, hop), 1, i, overlap - 1 - i);
    sum = i == 0 ? part : binary(w, "add", sum, part);
  }
  return slice(w, sum.as({x.shape[0], (x.shape[1] + overlap - 1) * hop}), 1, 0, samples);
}

}  // namespace

Lowered lower_fourier(Writer& w, const NodeToLower& node) {
  const std::vector<Ref>& in = node.inputs;
  if (const auto* op = node.op.as<ops::Fft>()) return {lower_fft(w, *op, in[0])};
  if (const auto* op = node.op.as<ops::Stft>()) return {lower_stft(w, *op, in[0], in[1], node.shape()[2])};
  if (const auto* op = node.op.as<ops::OverlapAdd>()) return {lower_overlap_add(w, op->hop, in[0], node.shape()[1])};
  return {};
}

}  // namespace dragonet::qnn
