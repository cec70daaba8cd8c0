#include "ops/creation.h"

#include <chrono>
#include <numeric>
#include <random>

namespace dragonet::ops {

Result<Types> Iota::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 0, 0));
  return Types{{DType::kInt64, {length}}};
}

Status Iota::evaluate(Views /*inputs*/, Views outputs) {
  std::iota(outputs[0].as<int64_t>(), outputs[0].as<int64_t>() + outputs[0].type.elements(), 0);
  return {};
}

Result<Types> Random::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 0, 0));
  return Types{{DType::kFloat64, {length}}};
}

Status Random::evaluate(Views /*inputs*/, Views outputs) {
  thread_local std::mt19937_64 generator(std::chrono::steady_clock::now().time_since_epoch().count());
  for (double& value : std::span(outputs[0].as<double>(), outputs[0].type.elements())) {
    value = static_cast<double>(generator() >> 11) * 0x1p-53;
  }
  return {};
}

// The generator is SplitMix64, and each stream has 2^40 numbers.
void Random::draw_fixed(const TensorView& output) const {
  uint64_t position = static_cast<uint64_t>(stream) << 40;
  for (double& value : std::span(output.as<double>(), output.type.elements())) {
    uint64_t bits = ++position * 0x9e3779b97f4a7c15U;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
    value = static_cast<double>((bits ^ bits >> 31) >> 11) * 0x1p-53;
  }
}

void add_creation(OpRegistry& registry) {
  registry.add<Iota>();
  registry.add<Random>();
}

}  // namespace dragonet::ops
