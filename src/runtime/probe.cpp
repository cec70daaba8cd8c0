#include "runtime/probe.h"

namespace dragonet {

uint64_t scrambled(uint64_t position) {
  uint64_t bits = (position + 1) * 0x9e3779b97f4a7c15U;
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

void fill_with_noise(const TensorView& tensor, const schema::Noise& noise, size_t input) {
  const uint64_t first = (uint64_t{input} + 1) << 40U;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    // The fraction has 10 bits, so that fp16 represents the usual noise exactly.
    const double fraction = static_cast<double>(scrambled(first + i) >> 54U) / 1024;
    tensor.set(i, noise.least + fraction * (noise.most - noise.least));
  }
}

ProbeSums probe_sums(const TensorView& tensor) {
  ProbeSums sums{};
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    const uint64_t bits = scrambled(i);
    // Neighbours go to different sums, so that a small tensor's elements never cancel.
    const uint64_t sum = (i + scrambled(~(i / sums.size()))) % sums.size();
    sums[sum] += bits >> 63U != 0 ? -tensor.get(i) : tensor.get(i);
  }
  return sums;
}

bool meets(const TensorView& result, const schema::Expectation& expected) {
  const ProbeSums sums = probe_sums(result);
  double squares = 0;
  for (size_t i = 0; i < sums.size(); ++i) {
    const double error = sums[i] / expected.unit - expected.sums[i];
    squares += error * error;
  }
  return squares <= kProbeTolerance * kProbeTolerance;
}

}  // namespace dragonet
