// Loops that reduce along a row.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/vector_math.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// Returns the sum of `term(index, lanes)`. Blocks are summed separately, so that rounding error does not build up.
DGN_INLINE float total(int64_t count, auto term) {
  constexpr int64_t kBlock = 1024;
  double whole = 0;
  for (int64_t start = 0; start < count; start += kBlock) {
    // With two accumulators, an addition need not wait for the previous one.
    Vec block{};
    Vec other{};
    for_each_vector(smaller(kBlock, count - start), [&](int64_t i, int64_t lanes) {
      const Vec sum = other + first_lanes(term(start + i, lanes), lanes, Vec{});
      other = block;
      block = sum;
    });
    whole += across_lanes(block + other, [](Vec a, Vec b) { return a + b; })[0];
  }
  return static_cast<float>(whole);
}

}  // namespace

[[gnu::flatten]] float sum(const float* in, int64_t count) {
  return total(count, [&](int64_t i, int64_t lanes) { return load(in + i, lanes); });
}

[[gnu::flatten]] float softmax(const float* in, float* out, int64_t count, bool logarithm) {
  Vec peaks = splat(-kInfinity);
  for_each_vector(
      count, [&](int64_t i, int64_t lanes) { peaks = max(peaks, first_lanes(load(in + i, lanes), lanes, peaks)); });
  const Vec peak = across_lanes(peaks, max);
  const float weight = total(count, [&](int64_t i, int64_t lanes) {
    const Vec shifted = load(in + i, lanes) - peak;
    const Vec power = exp(shifted);
    store(out + i, logarithm ? shifted : power, lanes);
    return power;
  });
  const Vec scale = splat(logarithm ? 1 : 1 / weight);
  Vec shift = logarithm ? -log(splat(weight)) : Vec{};
  if (logarithm && weight < 1.01F) {
    // Adding the peak's term of 1 has lost the other terms' digits. So they are summed alone, for log1p's series.
    const float rest = total(count, [&](int64_t i, int64_t lanes) {
      const Vec shifted = load(out + i, lanes);
      return shifted == 0 ? Vec{} : exp(shifted);
    });
    shift = splat(rest * (rest * (0.5F - rest / 3) - 1));
  }
  for_each_vector(
      count, [&](int64_t i, int64_t lanes) { store(out + i, mul_add(load(out + i, lanes), scale, shift), lanes); });
  return peak[0];
}

[[gnu::flatten]] Exponentials exponentiate(float* numbers, int64_t count, float scale) {
  Vec peaks = splat(-kInfinity);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    // This maximum may drop a NaN, because the NaN reaches the sum anyway.
    peaks = at_least(peaks, first_lanes(load(numbers + i, lanes) * scale, lanes, peaks));
  });
  const Vec peak = across_lanes(peaks, max);
  return {peak[0], total(count, [&](int64_t i, int64_t lanes) {
            const Vec power = exp(load(numbers + i, lanes) * scale - peak);
            store(numbers + i, power, lanes);
            return power;
          })};
}

[[gnu::flatten]] void normalize(const NormRow& row) {
  const NormRow r = row;
  const auto count = static_cast<float>(r.count);
  const float mean = r.centred ? sum(r.in, r.count) / count : 0;
  const float squares = total(r.count, [&](int64_t i, int64_t lanes) {
    const Vec deviation = load(r.in + i, lanes) - mean;
    return deviation * deviation;
  });
  const Vec scale = 1 / sqrt(splat(squares / count + r.epsilon));
  for_each_vector(r.count, [&](int64_t i, int64_t lanes) {
    store(r.out + i,
          mul_add((load(r.in + i, lanes) - mean) * scale, load(r.weight + i, lanes), load(r.bias + i, lanes)), lanes);
  });
}

}  // namespace dragonet::cpu::DGN_ISA
