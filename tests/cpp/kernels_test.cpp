// Compares every fast kernel, on every instruction set, with the reference kernels. kernel_cases.cpp generates the
// cases.
#include <cstring>

#include "backends/cpu/kernels/kernel.h"
#include "kernel_cases.h"
#include "ops/binary.h"
#include "ops/cache.h"
#include "ops/movement.h"
#include "ops/quantized_tensors.h"

namespace dragonet::test {
namespace {

using namespace ops;

// Fills the panels with random weights, including the extremes, and zeroes their padding. Sets each channel's scale and
// sum of weights to match.
void fill_panels(Random& r, const QuantizedPanels& layout, const TensorView& panels, const TensorView& channels,
                 const IntegerDepthwise* depthwise) {
  auto* bytes = panels.as<int8_t>();
  for (int64_t i = 0; i < panels.type.elements(); ++i)
    bytes[i] = static_cast<int8_t>(r.pick<int64_t>({-128, 127, r.between(-128, 127)}));
  for (int64_t channel = 0; channel < layout.groups * layout.columns; ++channel) {
    float total = 0;
    for (int64_t k = 0; k < layout.padded_depth(); ++k) {
      const QuantizedPanels::Place at = layout.place(channel, k);
      if (layout.bits == 4 && k % QuantizedPanels::kBlockDepth == 0)
        bytes[at.multiplier] = static_cast<int8_t>(r.between(1, 16));
      const bool is_spare_row =
          depthwise != nullptr && k / 4 / depthwise->kernel[1] * 4 + k % 4 >= depthwise->kernel[0];
      if (k >= layout.depth || is_spare_row)
        bytes[at.byte] =
            static_cast<int8_t>(layout.bits == 8 ? 0 : (bytes[at.byte] & ~(15 << at.shift)) | (8 << at.shift));
      total += static_cast<float>(layout.weight(bytes, channel, k));
    }
    float* own =
        channels.as<float>() + channel / layout.columns * 3 * layout.padded_columns() + channel % layout.columns;
    own[0] /= 200 * std::sqrt(static_cast<float>(layout.depth));
    own[2 * layout.padded_columns()] = total;
  }
}

// Runs one case on one kernel. Tensors have their exact size, so that AddressSanitizer catches any access past an end.
class Trial {
 public:
  explicit Trial(Case given) : case_(std::move(given)), op_(case_.op) {
    for (const Shape& shape : case_.shapes) types_.push_back({DType::kFloat32, shape});
    if (op_.as<Where>() != nullptr) types_[0].dtype = DType::kBool;
    if (op_.as<CachedAttention>() != nullptr) {
      types_[CachedAttention::kKeyCache].dtype = types_[CachedAttention::kValueCache].dtype = case_.cache;
      types_[CachedAttention::kPosition].dtype = DType::kInt64;
      if (case_.cache == DType::kUInt8)
        types_[CachedAttention::kKeys].dtype = types_[CachedAttention::kValues].dtype = case_.cache;
    }
    if (op_.as<CrossAttention>() != nullptr) {
      types_[CrossAttention::kKeyCache].dtype = types_[CrossAttention::kValueCache].dtype = case_.cache;
      types_[CrossAttention::kRows].dtype = DType::kInt64;
    }
    if (case_.panels) types_[kWeight].dtype = DType::kInt8;
    if (case_.takes_quantized) types_[0].dtype = DType::kUInt8;
    if (const IntegerLinear* layer = as_integer_layer(op_);
        layer != nullptr && layer->residual && types_.size() > kResidual)
      types_[kResidual].dtype = DType::kUInt8;
    if (case_.experts > 0) types_[kChoices].dtype = DType::kInt64;
  }

  bool is_valid() const {
    const auto results = op_.infer(types_);
    return results.ok() && results->front().elements() > 0;
  }

  // Compares the kernel's result with the reference. Returns false if the maker does not accept the case.
  bool check(const cpu::KernelMaker& maker, const cpu::Isa& isa, Random& r) {
    const Types results = must(op_.infer(types_));
    const cpu::WeightLayout layout = cpu::WeightLayout::of(op_, types_);
    const int threads = r.pick({1, 2, 3});
    float* packed =
        layout.packing != cpu::Packing::kNone && !r.one_in(4) ? allocate(layout.packed_type()).as<float>() : nullptr;
    for (const TensorType& type : types_) inputs_.push_back(allocate(type));
    // In a real workspace, readable memory follows a layer's quantized input.
    if (case_.takes_quantized && case_.panels)
      inputs_[0].data = allocate({DType::kUInt8, {types_[0].bytes() + kAlignment}}).data;
    const cpu::HalfUse use = maker.name.starts_with("half") ? any_half_use(r) : cpu::HalfUse();
    const bool in_half = use.computes && packed != nullptr && layout.packing == cpu::Packing::kPanels;
    const TensorView half_panels = in_half ? allocate(layout.half_type()) : TensorView();
    const bool may_be_joined = types_.size() <= kResidual && results[0].rank() > 0;
    const int64_t stride = may_be_joined && r.one_in(2) ? results[0].shape.back() + r.between(1, 20) : 0;
    const auto prepare = [&] {
      cpu::WeightCache cache;
      const void* weight = case_.panels ? static_cast<void*>(inputs_[kWeight].data) : packed;
      return must(maker.prepare({op_, types_, results, weight, isa, Threads(threads), cache, MemoryBudget(),
                                 half_panels.data, 1, stride, use}));
    };
    if (!prepare()) return false;
    fill_inputs(r);
    if (const auto* attention = op_.as<CachedAttention>()) {
      const int64_t last = attention->last_position(attention->slots_of(types_[CachedAttention::kKeyCache].shape));
      inputs_[CachedAttention::kPosition].set_integer(0, r.between(-2, last + 2));
    }
    if (op_.as<CrossAttention>() != nullptr)
      inputs_[CrossAttention::kRows].set_integer(0, r.between(-2, types_[CrossAttention::kKeyCache].shape[2] + 2));
    for (int64_t i = 0; case_.experts > 0 && i < types_[kChoices].elements(); ++i)
      inputs_[kChoices].set_integer(i, r.between(0, case_.experts - 1));
    const bool has_outlier = op_.as<Conv>() != nullptr && !use.reads(0) && r.one_in(2);
    if (has_outlier) inputs_[0].set(r.between(0, types_[0].elements() - 1), kOutlier);
    if (case_.panels) fill_panels(r, *case_.panels, inputs_[1], inputs_[2], op_.as<IntegerDepthwise>());
    if (packed != nullptr) layout.pack(isa, inputs_[kWeight].as<float>(), packed);
    for (int64_t i = 0; in_half && i < half_panels.type.elements(); ++i) half_panels.set(i, packed[i]);
    const cpu::Kernel kernel = prepare();
    if (!kernel) return false;
    const TensorView expected = allocate(results[0]);
    TensorType whole = results[0];
    if (stride != 0 && kernel.honours_stride) whole.shape.back() = stride;
    const TensorView actual{results[0], allocate(whole).data};
    must(op_.evaluate(inputs_, {&expected, 1}));
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (use.reads(i)) reinterpret(inputs_[i], DType::kFloat32, DType::kFloat16);
    }
    // Scratch memory is aligned, as a workspace is.
    const Buffer scratch = must(MemoryBudget().allocate(kernel.scratch_bytes));
    std::fill_n(scratch.data(), scratch.size(), std::byte{0xff});
    const cpu::KernelCall call{inputs_, {&actual, 1}, scratch.data()};
    if (kernel.rows.run != nullptr && r.one_in(2)) {
      const int64_t rows = actual.shape()[0] * actual.shape()[1];
      if (kernel.rows.start != nullptr) kernel.rows.start(call);
      for (int64_t row = 0; row < rows; row += 3) kernel.rows.run(call, row, std::min(row + 3, rows), threads - 1);
    } else {
      kernel.run(call);
    }
    if (kernel.check_range != nullptr) {
      EXPECT_EQ(kernel.check_range(call).ok(), !has_outlier) << op_.name() << "(" << join(types_) << ")";
      if (has_outlier) return true;
    }
    if (use.result) reinterpret(actual, DType::kFloat16, DType::kFloat32);
    if (whole != results[0]) close_gaps(actual, stride);
    if (actual.type.dtype == DType::kUInt8) forgive_near_ties(expected, actual);
    if (has_outlier) clear_large_results(expected, actual);
    // The rounding errors of 64 fp16 additions add up to about 8 * 2^-11. An activation may then shrink the values to a
    // quarter, which makes the relative error 4 times as large.
    EXPECT_TRUE(use.computes ? is_close(expected, actual, 8 * 4 * 0x1p-11) : is_close(expected, actual))
        << cat(op_.name(), "(", join(types_), ") on ", isa.name, " with ", threads, " threads");
    return true;
  }

 private:
  static constexpr double kOutlier = -1e30;

  cpu::HalfUse any_half_use(Random& r) const {
    if (op_.as<Transpose>() != nullptr || op_.as<Slice>() != nullptr) return {true, 1, true};
    const int64_t possible = op_.name().ends_with("attention") ? 7 : 1 | (1 << kResidual);
    return {true, r.one_in(2) ? possible : r.between(0, 15) & possible, !r.one_in(3)};
  }

  // Converts a tensor's values in place, as a slot holds them between two fp16 steps.
  void reinterpret(const TensorView& slot, DType from, DType to) {
    const TensorView copy = allocate({from, slot.shape()});
    std::copy_n(slot.data, copy.type.bytes(), copy.data);
    convert(copy, {{to, slot.shape()}, slot.data});
  }

  // Makes a strided result contiguous. The columns between its rows belong to another step, and must be untouched.
  static void close_gaps(const TensorView& result, int64_t stride) {
    const int64_t row_bytes = result.shape().back() * size_of(result.type.dtype);
    const int64_t stride_bytes = stride * size_of(result.type.dtype);
    for (int64_t row = 0; row < result.type.bytes() / row_bytes; ++row) {
      const std::byte* own = result.data + row * stride_bytes;
      EXPECT_EQ(std::count(own + row_bytes, own + stride_bytes, std::byte{0xff}), stride_bytes - row_bytes);
      std::memmove(result.data + row * row_bytes, own, row_bytes);
    }
  }

  // A value within fp32's error of the midpoint between two quantized values may round either way. An average of
  // quantized values often lies exactly there.
  void forgive_near_ties(const TensorView& expected, const TensorView& actual) const {
    int64_t ties = 0;
    for (int64_t i = 0; i < expected.type.elements(); ++i) {
      if (std::abs((expected.as<uint8_t>()[i] ^ kFlippedSignBit) - (actual.as<uint8_t>()[i] ^ kFlippedSignBit)) != 1)
        continue;
      actual.as<uint8_t>()[i] = expected.as<uint8_t>()[i];
      ++ties;
    }
    const bool has_exact_ties = op_.as<QuantizedPool>() != nullptr || op_.as<Requantize>() != nullptr;
    EXPECT_LE(ties, 2 + expected.type.elements() / (has_exact_ties ? 3 : 200)) << op_.name();
  }

  // Checks and zeroes the results that an outlier dominates. The rest are then compared on their own scale, which
  // reveals an outlier that spreads beyond its window.
  static void clear_large_results(const TensorView& expected, const TensorView& actual) {
    for (int64_t i = 0; i < expected.type.elements(); ++i) {
      if (std::fabs(expected.get(i)) < 1e6) continue;
      EXPECT_NEAR(actual.get(i) / expected.get(i), 1, 0.5);
      expected.set(i, 0);
      actual.set(i, 0);
    }
  }

  // The tensor is filled with NaN, which shows up if a kernel reads memory that it has not written.
  TensorView allocate(const TensorType& type) {
    return {type, memory_.emplace_back(type.bytes(), std::byte{0xff}).data()};
  }

  void fill_inputs(Random& r) {
    for (const TensorView& view : inputs_) {
      const TensorType& type = view.type;
      // As in a real layer, the weights are scaled to keep results about as large as inputs, and so near an
      // activation's bounds.
      const bool is_filter = op_.name().starts_with("conv") && &view == &inputs_[kWeight];
      const double scale =
          is_filter ? std::sqrt(static_cast<double>(type.shape[0]) / static_cast<double>(type.elements())) : 1;
      const Tensor values = r.tensor(type.shape);
      for (int64_t i = 0; i < type.elements(); ++i) {
        const double value = values.view().as<float>()[i] * scale;
        const bool is_quantized = type.dtype == DType::kUInt8;
        view.set(i, is_float(type.dtype) ? value
                    : is_quantized       ? static_cast<double>(r.between(0, 255))
                                         : std::trunc(value));
      }
      if (case_.has_special_values && r.one_in(2))
        view.set(r.between(0, type.elements() - 1), r.pick<double>({NAN, INFINITY, -INFINITY, 0}));
    }
  }

  Case case_;
  Op op_;
  Types types_;
  std::vector<TensorView> inputs_;
  std::vector<std::vector<std::byte>> memory_;
};

// Returns whether an instruction set has its own loops for a kernel, rather than those of the `base` that it extends.
bool is_new_for(std::string_view kernel, const cpu::Isa& isa, const cpu::Isa* base) {
  if (kernel.starts_with("half")) return isa.half_loops != (base != nullptr ? base->half_loops : nullptr);
  if (kernel == "integer_winograd" && isa.integers->pair_gemm == nullptr) return false;
  if (kernel.ends_with("block_linear")) return base == nullptr || isa.block_gemm != base->block_gemm;
  return base == nullptr || (kernel.starts_with("integer") ? isa.integers != base->integers : isa.gemm != base->gemm);
}

class Kernels : public testing::TestWithParam<cpu::KernelMaker> {};

TEST_P(Kernels, AgreeWithTheReference) {
  const std::string_view name = GetParam().name;
  const int wanted = name == "unary" || name == "binary" || name == "half"
                         ? 200
                         : (name == "winograd" ? 12 : (name == "integer_winograd" ? 4 : 30));
  // The reference takes seconds for each large case under a sanitizer or qemu, but Winograd's kernels accept no others.
  const int most_large = name.ends_with("winograd") ? wanted : 5;
  const auto isas = cpu::supported_isas();
  for (size_t index = 0; index < isas.size(); ++index) {
    const cpu::Isa* isa = isas[index];
    if (!is_new_for(name, *isa, index + 1 < isas.size() ? isas[index + 1] : nullptr)) continue;
    Random r(isa->name.size());
    int checked = 0;
    int checked_large = 0;
    for (int attempt = 0; attempt < 20000 && checked < wanted && !HasFailure(); ++attempt) {
      const Case drawn = name == "fourier" ? any_transform(r) : any_case(r);
      if (drawn.is_large && checked_large == most_large) continue;
      Trial trial(drawn);
      if (!trial.is_valid() || !trial.check(GetParam(), *isa, r)) continue;
      ++checked;
      checked_large += static_cast<int>(drawn.is_large);
    }
    EXPECT_EQ(checked, wanted) << "any_case in kernel_cases.cpp generates too few cases that this kernel accepts";
  }
}

#if defined(__aarch64__)
TEST(Processor, GetsTheKernelsThatItsExtensionsAllow) {
  const char* emulated = std::getenv("QEMU_CPU");
  if (emulated == nullptr) GTEST_SKIP() << "only an emulated processor's extensions are known";
  const cpu::Isa& best = *cpu::supported_isas().front();
  const bool is_plain = std::string_view(emulated) == "cortex-a53";
  EXPECT_EQ(best.name, is_plain ? "neon" : "dotprod");
  EXPECT_EQ(best.half_loops == nullptr, is_plain);
}
#endif

INSTANTIATE_TEST_SUITE_P(Each, Kernels, testing::ValuesIn(cpu::kernel_makers().begin(), cpu::kernel_makers().end()),
                         [](const auto& test) { return std::string(test.param.name); });

}  // namespace
}  // namespace dragonet::test
