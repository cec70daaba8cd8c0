// Winograd's transforms along one axis, for floats and for integers. The integer transforms are exact.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/toom_cook.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

template <int kSize, int kTaps>
constexpr ToomCook<kSize, kTaps> kMatrices;

// Calls `body.operator()<i>()` for each i below kCount.
template <int kCount>
DGN_INLINE void repeat(auto body) {
  if constexpr (kCount > 0) {
    repeat<kCount - 1>(body);
    body.template operator()<kCount - 1>();
  }
}

// The coefficients of a weighted sum. They are known at compile time, so 0 and 1 cost no multiplication.
template <class T>
struct Factors {
  T at[kMostLinePoints]{};

  // Returns the term to start with. A term with a factor of 1 goes first, which saves a multiplication.
  consteval int first() const {
    int best = -1;
    for (int k = 0; k < kMostLinePoints; ++k) best = at[k] == 1 || (at[k] != 0 && best < 0) ? k : best;
    return best;
  }
};

template <class V, class Number>
DGN_INLINE V plus_multiple(V sum, V term, Number factor) {
  if constexpr (__is_same(V, Vec)) {
    return mul_add(term, splat(factor), sum);
  } else {
    return sum + term * factor;
  }
}

// A lambda gives the factors, since GCC 12 confuses arrays that are template arguments.
template <class V>
DGN_INLINE V weighted_sum(const V* terms, auto factors) {
  static constexpr auto kFactors = factors();
  using Number = __typeof__(V{}[0]);
  constexpr int kFirst = kFactors.first();
  V sum = terms[kFirst];
  if constexpr (kFactors.at[kFirst] != 1) sum *= static_cast<Number>(kFactors.at[kFirst]);
  repeat<kMostLinePoints>([&]<int kTerm>() {
    constexpr auto kFactor = kTerm == kFirst ? 0 : kFactors.at[kTerm];
    if constexpr (kFactor == 1 || kFactor == -1) {
      sum = kFactor == 1 ? sum + terms[kTerm] : sum - terms[kTerm];
    } else if constexpr (kFactor != 0) {
      sum = plus_multiple(sum, terms[kTerm], static_cast<Number>(kFactor));
    }
  });
  return sum;
}

// Returns a row with only every `step`th factor kept, starting from `first`.
template <int kColumns>
consteval Factors<int32_t> part_of(const int32_t (&row)[kColumns], int first, int step) {
  Factors<int32_t> part;
  for (int k = first; k < kColumns; k += step) part.at[k] = row[k];
  return part;
}

// Writes G @ in if kOfWeights is true, and B @ in otherwise.
template <int kSize, int kTaps, bool kOfWeights, class Number, class V>
DGN_INLINE void evaluate(const V* in, Number* out, int64_t stride) {
  constexpr int kPoints = kSize + kTaps - 1;
  repeat<kPoints>([&]<int kPoint>() {
    constexpr bool kIsPair = kPoint > 0 && kPoint < kPoints - 1;
    const auto part = [&]<int kFirst>() {
      return weighted_sum(in, [] {
        constexpr auto& kOwn = kMatrices<kSize, kTaps>;
        return kOfWeights ? part_of(kOwn.g[kPoint], kFirst, kIsPair ? 2 : 1)
                          : part_of(kOwn.b[kPoint], kFirst, kIsPair ? 2 : 1);
      });
    };
    if constexpr (!kIsPair) {
      write(out + kPoint * stride, part.template operator()<0>());
    } else if constexpr (kPoint % 2 == 1) {
      const V even = part.template operator()<0>();
      const V odd = part.template operator()<1>();
      write(out + kPoint * stride, even + odd);
      write(out + (kPoint + 1) * stride, even - odd);
    }
  });
}

struct Floats {
  using Number = float;
  using Numbers = Vec;
  using Accumulators = Vec;
  static constexpr int64_t kWidth = kLanes;

  DGN_INLINE static Vec get(const float* from, int64_t count) { return load(from, count); }
  static consteval double factor(int64_t weight, int64_t norm, int64_t /*divisor*/) {
    return static_cast<double>(weight) / static_cast<double>(norm);
  }
  DGN_INLINE static Vec real(Vec sum, const WinogradOutput& /*output*/, int64_t /*channel*/) { return sum; }
};

#if !defined(DGN_ISA_AVX512)
struct Integers {
  using Number = int16_t;
  // The lanes are unsigned so that overflow is defined, because the bytes read past a pixel may hold anything.
  using Numbers [[gnu::vector_size(sizeof(Vec))]] = uint16_t;
  using Accumulators = Wrapping;
  static constexpr int64_t kWidth = 2 * kLanes;

  DGN_INLINE static Numbers get(const int16_t* from, int64_t /*count*/) { return read<Numbers>(from); }
  static consteval int64_t factor(int64_t weight, int64_t norm, int64_t divisor) { return weight * (divisor / norm); }
  DGN_INLINE static Vec real(Wrapping sum, const WinogradOutput& o, int64_t channel) {
    const Ints exact = __builtin_bit_cast(Ints, sum * o.inverse) >> o.shift;
    return __builtin_convertvector(exact, Vec) * (load(o.scales + channel) * o.scale);
  }
};
#endif

// B depends only on the number of points.
template <class Kind, int kPoints>
[[gnu::flatten]] void input(const WinogradInput& given) {
  using Number = typename Kind::Number;
  using Numbers = typename Kind::Numbers;
  const WinogradInput t = given;  // The compiler knows that no store changes a local copy.
  for (int64_t line = 0; line < t.lines; ++line) {
    const Number* pixels[kPoints];
    DGN_UNROLL
    for (int i = 0; i < kPoints; ++i) pixels[i] = static_cast<const Number*>(t.pixels[line * kPoints + i]);
    Number* const out = static_cast<Number*>(t.out) + line * t.line_stride;
    const auto transform = [&](int64_t c, int64_t count) {
      Numbers in[kPoints];
      DGN_UNROLL
      for (int i = 0; i < kPoints; ++i) in[i] = Kind::get(pixels[i] + c, count);
      evaluate<kPoints - 2, 3, false>(in, out + c, t.point_stride);
    };
    int64_t c = 0;
    for (; c + Kind::kWidth <= t.channels; c += Kind::kWidth) transform(c, Kind::kWidth);
    if (c < t.channels) transform(c, (t.channels - c) % Kind::kWidth);
  }
}

template <class Kind, int kSize, int kTaps>
[[gnu::flatten]] void weights(const WinogradWeights& given) {
  using Number = typename Kind::Number;
  using Numbers = typename Kind::Numbers;
  using Lane = __typeof__(Numbers{}[0]);
  const WinogradWeights t = given;
  const auto run = [&](auto tap_at) {
    for (int64_t at = 0; at < t.count; at += Kind::kWidth) {
      Numbers in[kTaps];
      DGN_UNROLL
      for (int k = 0; k < kTaps; ++k) in[k] = tap_at(static_cast<const Number*>(t.taps) + k * t.tap_stride + at);
      evaluate<kSize, kTaps, true>(in, static_cast<Number*>(t.out) + at, t.point_stride);
    }
  };
  const auto row = [&](const Number* tap, int64_t y) { return read<Numbers>(tap + y * t.row_stride); };
  // There are two fast paths. The points 0 and infinity copy one kernel row, and with three rows the first factor is
  // mostly 1.
  if (const int64_t y = t.factors[0] == 0 ? t.rows - 1 : 0; t.rows == 1 || t.factors[1] == 0)
    return run([&](const Number* tap) { return row(tap, y); });
  if (t.rows == 3 && t.factors[0] == 1) {
    return run([&, second = static_cast<Lane>(t.factors[1]), third = static_cast<Lane>(t.factors[2])](
                   const Number* tap) { return row(tap, 0) + row(tap, 1) * second + row(tap, 2) * third; });
  }
  run([&](const Number* tap) {
    Numbers sum{};
    for (int64_t y = 0; y < t.rows; ++y) sum += row(tap, y) * static_cast<Lane>(t.factors[y]);
    return sum;
  });
}

// Returns a row of A, divided by the norms. A pair of points adds its sum to the even outputs, and its difference to
// the odd outputs.
template <class Kind, int kSize, int kTaps>
consteval auto factors_of_output(int output) {
  constexpr auto& kOwn = kMatrices<kSize, kTaps>;
  Factors<decltype(Kind::factor(1, 1, 1))> row;
  for (int i = 0; i < kOwn.kPoints; ++i) {
    const bool is_pair = i > 0 && i < kOwn.kPoints - 1;
    if (!is_pair || i % 2 == 1)
      row.at[is_pair ? i + output % 2 : i] = Kind::factor(kOwn.a[output][i], kOwn.norms[i], kOwn.divisor);
  }
  return row;
}

template <class Kind, int kSize, int kTaps>
DGN_INLINE void interpolate(const float* in, int64_t stride, auto put) {
  using Accumulators = typename Kind::Accumulators;
  constexpr int kPoints = kSize + kTaps - 1;
  Accumulators points[kPoints];
  DGN_UNROLL
  for (int i = 0; i < kPoints; ++i) points[i] = read<Accumulators>(in + i * stride);
  DGN_UNROLL
  for (int i = 1; i < kPoints - 1; i += 2) {
    const Accumulators sum = points[i] + points[i + 1];
    points[i + 1] = points[i] - points[i + 1];
    points[i] = sum;
  }
  repeat<kSize>([&]<int kOutput>() {
    put(kOutput, weighted_sum(points, [] { return factors_of_output<Kind, kSize, kTaps>(kOutput); }));
  });
}

template <class Kind, int kSize, int kTaps>
[[gnu::flatten]] void output(const WinogradOutput& given) {
  using Accumulators = typename Kind::Accumulators;
  const WinogradOutput t = given;
  for (int64_t line = 0; line < t.lines; ++line) {
    // int32 accumulators have the size of floats, so the same pointer type serves both.
    const float* const in = static_cast<const float*>(t.in) + line * t.in_line_stride;
    float* const out = static_cast<float*>(t.out) + line * t.line_stride;
    if (t.bias == nullptr) {
      for (int64_t c = 0; c < t.channels; c += kLanes)
        interpolate<Kind, kSize, kTaps>(in + c, t.in_point_stride,
                                        [&](int k, Accumulators v) { write(out + k * t.pixel_stride + c, v); });
      continue;
    }
    for_each_vector(t.channels, [&](int64_t c, int64_t lanes) {
      const Vec bias = load(t.bias + c, lanes);
      interpolate<Kind, kSize, kTaps>(in + c, t.in_point_stride, [&](int k, Accumulators sum) {
        if (k >= t.pixels) return;
        const int64_t at = k * t.pixel_stride + c;
        Vec v = Kind::real(sum, t, c) + bias;
        if (t.residual != nullptr) v += load(t.residual + line * t.line_stride + at, lanes);
        store(out + at, clamped(v, t.clamp), lanes);
      });
    });
  }
}

template <class Kind, int kSize, int kTaps>
consteval WinogradLine line() {
  constexpr auto& kOwn = kMatrices<kSize, kTaps>;
  return {kSize,
          kTaps,
          &kOwn.g[0][0],
          kOwn.input_gain,
          kOwn.weight_gain,
          kOwn.divisor,
          input<Kind, kSize + kTaps - 1>,
          weights<Kind, kSize, kTaps>,
          output<Kind, kSize, kTaps>};
}

}  // namespace

// F(6, 3) would be 5% faster than F(4, 3), but has twice the error.
constinit const WinogradLine kFloatLines[] = {line<Floats, 2, 3>(), line<Floats, 4, 3>(), line<Floats, 4, 5>(),
                                              line<Floats, 2, 7>(), line<Floats, 4, 7>()};
#if !defined(DGN_ISA_AVX512)
// With more points, the transformed values would overflow 16 bits.
constinit const WinogradLine kIntegerLines[] = {line<Integers, 2, 3>(), line<Integers, 4, 3>(), line<Integers, 2, 7>()};
#endif

}  // namespace dragonet::cpu::DGN_ISA
