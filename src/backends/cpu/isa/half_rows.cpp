// Conversions between fp16 and fp32, and the table of fp16 loops.
#include "backends/cpu/isa/half_vector.h"
#include "ops/selection.h"

#if defined(DGN_HAS_FP16)

namespace dragonet::cpu::DGN_ISA {
namespace {

// Calls `body(index, lanes)` for each eight of `count` numbers, from the last to the first.
DGN_INLINE void for_each_eight(int64_t count, auto body) {
  int64_t index = count / kHalfLanes * kHalfLanes;
  if (index < count) body(index, count % kHalfLanes);
  _Pragma("GCC unroll 4") for (index -= kHalfLanes; index >= 0; index -= kHalfLanes) body(index, kHalfLanes);
}

[[gnu::flatten]] void narrow(const float* in, uint16_t* out, int64_t count) {
  for_each_eight(count, [&](int64_t i, int64_t lanes) {
    write_first(out + i, narrowed(read_first<Widened>(in + i, lanes)), lanes);
  });
}

[[gnu::flatten]] void widen_half(const uint16_t* in, float* out, int64_t count) {
  for_each_eight(count,
                 [&](int64_t i, int64_t lanes) { write_first(out + i, widened(load_half(in + i, lanes)), lanes); });
}

DGN_INLINE Widened operator+(Widened a, Widened b) {
  for (int j = 0; j < kHalfLanes / kLanes; ++j) a.v[j] += b.v[j];
  return a;
}

[[gnu::flatten]] void finish(const HalfFinish& row) {
  const HalfFinish r = row;  // The compiler knows that no store changes a local copy.
  const auto run = [&](auto ended) {
    for_each_eight(r.count, [&](int64_t i, int64_t lanes) {
      const Widened sum = widened(load_half(r.in + i, lanes)) + read_first<Widened>(r.bias + i, lanes);
      write_first(r.out + i, ended(sum, i, lanes), lanes);
    });
  };
  const auto clamp = [&](Widened sum) {
    for (Vec& v : sum.v) v = clamped(v, r.clamp);
    return sum;
  };
  if (r.residual != nullptr)
    return run([&](Widened sum, int64_t i, int64_t n) { return clamp(sum + read_first<Widened>(r.residual + i, n)); });
  if (r.half_residual != nullptr)
    return run(
        [&](Widened sum, int64_t i, int64_t n) { return clamp(sum + widened(load_half(r.half_residual + i, n))); });
  if (r.clamp.low > Clamp().low || r.clamp.high < Clamp().high)
    return run([&](Widened sum, int64_t /*i*/, int64_t /*n*/) { return clamp(sum); });
  run([](Widened sum, int64_t /*i*/, int64_t /*n*/) { return sum; });
}

}  // namespace

extern const HalfLoops kHalfLoops;
constinit const HalfLoops kHalfLoops = {narrow, widen_half, finish, half_gemm, if_built({"conv"}, half_depthwise)};

}  // namespace dragonet::cpu::DGN_ISA

#endif
