#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/vector_math.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

template <class Function>
[[gnu::flatten]] void unary_loop(const float* in, float* out, int64_t count, float alpha, float beta) {
  for_each_vector(
      count, [=](int64_t i, int64_t lanes) { store(out + i, Function()(load(in + i, lanes), alpha, beta), lanes); });
}

template <class Function>
[[gnu::flatten]] void binary_loop(const BinaryRow& row) {
  const BinaryRow r = row;  // The compiler knows that no store changes a local copy.
  const auto run = [&](auto a, auto b) {
    for_each_vector(r.count, [&](int64_t i, int64_t lanes) {
      store(r.out + i, clamped(Function()(a(i, lanes), b(i, lanes)), r.clamp), lanes);
    });
  };
  const auto run_of = [](const float* data) {
    return [data](int64_t i, int64_t lanes) { return load(data + i, lanes); };
  };
  const auto number = [](const float* data) {
    return [v = splat(*data)](int64_t /*i*/, int64_t /*lanes*/) { return v; };
  };
  if (r.a_stride == 0 && r.b_stride != 0) return run(number(r.a), run_of(r.b));
  if (r.a_stride != 0 && r.b_stride == 0) return run(run_of(r.a), number(r.b));
  run(run_of(r.a), run_of(r.b));
}

template <class Loop>
struct Named {
  const char* name;
  Loop loop;
};

template <class Function>
constexpr UnaryLoop as_unary(Function /*function*/) {
  return unary_loop<Function>;
}

template <class Function>
constexpr BinaryLoop as_binary(Function /*function*/) {
  return binary_loop<Function>;
}

DGN_INLINE Vec hardsigmoid(Vec x) { return clamped(x + 3, {0, 6}) * (1.0F / 6); }

// Floats from 2^23 on are whole numbers, so adding 2^23 rounds to the nearest integer, with ties to even.
DGN_INLINE Vec rounded(Vec x) {
  const Vec size = abs(x);
  return size < 0x1p23F ? from_bits(bits((size + 0x1p23F) - 0x1p23F) | (bits(x) ^ bits(size))) : x;
}

#define UNARY(...) \
  as_unary([](Vec x, [[maybe_unused]] float alpha, [[maybe_unused]] float beta) -> Vec { return __VA_ARGS__; })
#define BINARY(...) as_binary([](Vec a, Vec b) -> Vec { return __VA_ARGS__; })

constexpr Named<UnaryLoop> kUnary[] = {
    {"abs", UNARY(abs(x))},
    {"clamp", UNARY(clamped(x, {alpha, beta}))},
    {"erf", UNARY(erf(x))},
    {"erfinv", UNARY(erfinv(x))},
    {"exp", UNARY(exp(x))},
    {"gelu", UNARY(gelu(x))},
    // (1 + tanh u) / 2 is sigmoid(2u), and 2 sqrt(2 / pi) = 1.5957691.
    {"gelu_tanh", UNARY(sigmoid(1.5957691F * (x + 0.044715F * x * x * x)) * x)},
    {"hardsigmoid", UNARY(hardsigmoid(x))},
    {"hardswish", UNARY(hardsigmoid(x) * x)},
    {"leaky_relu", UNARY(x > 0 ? x : x * alpha)},
    {"log", UNARY(log(x))},
    {"neg", UNARY(-x)},
    {"reciprocal", UNARY(1 / x)},
    {"relu", UNARY(at_least(x, Vec{}))},
    {"round", UNARY(rounded(x))},
    {"rsqrt", UNARY(1 / sqrt(x))},
    {"sigmoid", UNARY(sigmoid(x))},
    {"silu", UNARY(sigmoid(x) * x)},
    {"sqrt", UNARY(sqrt(x))},
    {"tanh", UNARY(tanh(x))},
};

constexpr Named<BinaryLoop> kBinary[] = {
    {"add", BINARY(a + b)},
    {"sub", BINARY(a - b)},
    {"mul", BINARY((a * b))},
    {"div", BINARY(a / b)},
    {"hypot", BINARY(hypotenuse(a, b))},
    {"maximum", BINARY(max(a, b))},
    {"minimum", BINARY(min(a, b))},
    {"prelu", BINARY(a > 0 ? a : a * b)},
};

#undef UNARY
#undef BINARY

template <class Loop, size_t kCount>
Loop find(const Named<Loop> (&table)[kCount], std::string_view name) {
  for (const auto& entry : table) {
    if (__builtin_strlen(entry.name) == name.size() && __builtin_memcmp(entry.name, name.data(), name.size()) == 0)
      return entry.loop;
  }
  return nullptr;
}

}  // namespace

UnaryLoop unary(std::string_view function) { return find(kUnary, function); }
BinaryLoop binary(std::string_view function) { return find(kBinary, function); }

}  // namespace dragonet::cpu::DGN_ISA
