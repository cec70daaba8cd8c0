// Convolution in integers. Windows overlap, so a float input is first quantized as a whole.
#include <cstring>

#include "backends/cpu/kernels/integer_matmul.h"
#include "backends/cpu/kernels/patches.h"
#include "backends/cpu/kernels/winograd.h"

namespace dragonet::cpu {
namespace {

using ops::QuantizedPanels;

// The input images as integer operands, with one Plane for each byte. Images that share an encoding are handled in one
// round: the whole batch if the encoding is fixed, or one image if it is chosen in each call.
class QuantizedImages {
 public:
  QuantizedImages(const KernelRequest& request, const Encoding& given, int64_t& scratch_bytes)
      : in(request.inputs[0].shape),
        out(request.outputs[0].shape),
        in_place(reads_input_in_place(request)),
        isa_(&request.isa),
        threads_(request.threads),
        given_(given) {
    if (given.is_per_call()) rounds = std::exchange(in[0], out[0] = 1);
    planes_ = Scratch<std::byte>::reserve(scratch_bytes,
                                          in_place ? 0 : in.product() * isa_->integers->operand_bytes + kAlignment,
                                          static_cast<int>(given.bits / 8));
  }

  Encoding quantize(const KernelCall& call, int64_t round) const {
    const int64_t start = round * in.product();
    const Encoding encoding = encoding_for(*isa_, given_, call.inputs[0], start, in.product());
    constexpr int64_t kPiece = 256;
    threads_.for_ranges(divide_up(in.product(), kPiece), kPiece / kMaxLanes,
                        [&](int64_t first, int64_t last, int /*worker*/) {
                          for (Plane own{0}; own.shift < encoding.bits; own.shift += 8) {
                            load_operands(*isa_, call.inputs[0], start + first * kPiece,
                                          std::min(last * kPiece, in.product()) - first * kPiece, encoding, own,
                                          plane(call, own) + first * kPiece * isa_->integers->operand_bytes);
                          }
                        });
    return encoding;
  }
  std::byte* plane(const KernelCall& call, Plane plane) const {
    return in_place ? call.inputs[0].data : planes_.in(call, plane.shift / 8);
  }
  int64_t first_row(int64_t round) const { return round * (out.product() / out.back()); }

  Shape in, out;  // These are the shapes of one round.
  int64_t rounds = 1;
  bool in_place;

 private:
  const Isa* isa_;
  Threads threads_;
  Encoding given_;
  Scratch<std::byte> planes_;
};

// Returns each column's sum of `term(weight)`, over `depth` rows of an 8-bit panel.
std::array<int32_t, kPanelWidth> column_sums(const int8_t* panel, int64_t depth, auto term) {
  std::array<int32_t, QuantizedPanels::kGroupBytes> parts{};
  for (int64_t k = 0; k < depth; k += 4, panel += parts.size()) {
    for (size_t i = 0; i < parts.size(); ++i) parts[i] += term(panel[i]);
  }
  std::array<int32_t, kPanelWidth> sums{};
  for (size_t i = 0; i < parts.size(); ++i) sums[i / 4] += parts[i];
  return sums;
}

// Returns a bound on the accumulators. Inputs minus their zero point span 255 and include 0, so an accumulator is
// largest when only the weights of one sign contribute.
int64_t largest_sum(const int8_t* panels, const QuantizedPanels& layout) {
  int64_t most = 0;
  for (int64_t panel = 0; panel < layout.padded_columns() / kPanelWidth; ++panel) {
    const int8_t* own = panels + panel * layout.panel_bytes();
    const auto above = column_sums(own, layout.depth, [](int8_t weight) { return std::max<int8_t>(weight, 0); });
    const auto below = column_sums(own, layout.depth, [](int8_t weight) { return std::min<int8_t>(weight, 0); });
    most = std::max<int64_t>({most, std::ranges::max(above), -std::ranges::min(below)});
  }
  return 255 * most;
}

// Returns, for each region of `patches`, each column's sum of weights over the taps that the region uses.
Result<Buffer> totals_by_region(const int8_t* panels, const QuantizedPanels& layout, const Patches& patches,
                                const MemoryBudget& memory) {
  const int64_t columns = layout.groups * layout.padded_columns();
  DGN_LET(Buffer totals, memory.allocate(patches.regions() * columns * 4));
  for (int64_t column = 0; column < columns; column += kPanelWidth) {
    for (int64_t tap = 0; tap < patches.segments(); ++tap) {
      const auto sums = column_sums(panels + column * layout.padded_depth() + tap * patches.depth() * kPanelWidth,
                                    patches.depth(), std::identity());
      for (int64_t region = 0; region < patches.regions(); ++region) {
        if (std::ranges::count(patches.chosen_segments(region), tap) == 0) continue;
        for (int64_t i = 0; i < kPanelWidth; ++i)
          totals.as<float>()[region * columns + column + i] += static_cast<float>(sums[i]);
      }
    }
  }
  return totals;
}

// Repacks the weights as 8-bit panels in which each run of `depth` is padded to a multiple of four.
Result<Buffer> with_aligned_runs(const int8_t* panels, const QuantizedPanels& from, const QuantizedPanels& to,
                                 int64_t depth, const MemoryBudget& memory) {
  DGN_LET(Buffer aligned, memory.allocate(to.type().bytes()));
  for (int64_t channel = 0; channel < from.groups * from.columns; ++channel) {
    for (int64_t k = 0; k < from.depth; ++k)
      aligned.as<int8_t>()[to.place(channel, k / depth * round_up(depth, 4) + k % depth).byte] =
          static_cast<int8_t>(from.weight(panels, channel, k));
  }
  return aligned;
}

}  // namespace

// Winograd is used only where operands take 16 bits anyway. A dot product of bytes is four times as fast as one of
// int16.
Result<Kernel> prepare_integer_winograd(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerConv>();
  if (op == nullptr || request.packed_weight == nullptr || request.isa.integers->pair_gemm == nullptr ||
      op->groups != 1 || op->weight_bits != 8 || op->input.bits != 8 || request.inputs[0].shape.back() % 4 != 0)
    return Kernel();
  const QuantizedPanels layout = op->panels(request.inputs[0].shape);
  int64_t bytes = 0;
  const QuantizedImages images(request, op->input, bytes);
  const auto bound = [&] { return largest_sum(static_cast<const int8_t*>(request.packed_weight), layout); };
  const auto plan = Winograd::choose(request.isa, {op->window, images.in, op->kernel, images.out, bound});
  if (!plan) return Kernel();
  DGN_LET(const Winograd kernel, Winograd::make(request, *plan, {}, layout.panel_bytes(), bytes));
  const auto run = [=, results = LayerResults(request, *op, layout)](const KernelCall& call) {
    for (int64_t round = 0; round < images.rounds; ++round) {
      const Encoding encoding = images.quantize(call, round);
      Scaling rest = results.from(call, images.first_row(round), 0, 0);
      rest.totals = nullptr;
      kernel.run(call, {.images = images.plane(call, {0}),
                        .bias = std::exchange(rest.bias, nullptr),
                        .scales = std::exchange(rest.scales, nullptr),
                        .scale = static_cast<float>(encoding.scale),
                        .results = &rest});
    }
  };
  return Kernel{run, bytes, {}, true};
}

Result<Kernel> prepare_integer_conv(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerConv>();
  if (op == nullptr || request.packed_weight == nullptr) return Kernel();
  const Isa& isa = request.isa;
  const auto* panels = static_cast<const int8_t*>(request.packed_weight);
  const QuantizedPanels stored = op->panels(request.inputs[0].shape);
  const int64_t operand_bytes = isa.integers->operand_bytes;
  int64_t bytes = 0;
  const QuantizedImages images(request, op->input, bytes);
  const bool may_skip = stored.bits == 8 && images.in.back() / op->groups % 4 == 0;
  const Patches patches(
      {op->window, images.in, op->kernel, images.out, op->groups, operand_bytes, may_skip, op->input.bits == 8},
      request.threads, bytes);
  QuantizedPanels layout = stored;
  Buffer aligned;
  if (patches.depth() % 4 != 0) {
    layout = {8, stored.groups, stored.columns, patches.segments() * round_up(patches.depth(), 4)};
    DGN_LET(aligned, request.cache.get(WeightCache::kAlignedRuns, layout.type().bytes(), [&] {
      return with_aligned_runs(panels, stored, layout, patches.depth(), request.memory);
    }));
    panels = aligned.as<int8_t>();
  }
  Buffer totals;
  if (patches.skips() && operand_bytes == 1) {
    DGN_LET(totals, totals_by_region(panels, layout, patches, request.memory));
  }
  const IntegerMatmul matmul(request, *op, layout, patches.segments(), bytes);
  struct Round {
    Encoding encoding;
    int64_t first_row;
  };
  // An input that is read in place needs no `start` function, so it can come from the previous step in a chain.
  const int64_t padding_bytes = patches.depth() * op->groups * operand_bytes + 2 * kOverread;
  const auto paddings = Scratch<std::byte>::reserve(bytes, images.in_place ? 0 : padding_bytes, 2);
  const auto current = Scratch<Round>::reserve(bytes, 1);
  DGN_LET(const Buffer fixed_padding, request.memory.allocate(images.in_place ? padding_bytes : 0));
  std::fill_n(fixed_padding.data(), fixed_padding.size(), static_cast<std::byte>(Plane{0}.zero(isa, op->input)));

  const auto start = [=, &isa](const KernelCall& call, int64_t round = 0) {
    const Encoding encoding = images.quantize(call, round);
    *current.in(call) = {encoding, images.first_row(round)};
    for (Plane plane{0}; plane.shift < encoding.bits; plane.shift += 8)
      std::memset(paddings.in(call, plane.shift / 8), plane.zero(isa, encoding), padding_bytes);
  };
  const auto run_group = [=, given = op->input, owner = aligned](const KernelCall& call, const Patches::Task& task,
                                                                 int worker) {
    const Round round = images.in_place ? Round{given, 0} : *current.in(call);
    IntegerGemm whole = matmul.part(call, panels, task.block, round.first_row);
    if (totals.size() > 0)
      whole.results.totals = totals.as<float>() +
                             (task.region * layout.groups + task.block.matmul) * layout.padded_columns() +
                             task.block.column;
    matmul.run(whole, call, worker, [&](IntegerGemm& gemm, Plane plane, auto set_encoding) {
      const std::byte* padding = images.in_place ? fixed_padding.data() : paddings.in(call, plane.shift / 8);
      patches.bind_rows(gemm, task, {images.plane(call, plane), padding}, call, worker);
      set_encoding(0, round.encoding);
    });
  };
  const auto run_task = [=](const KernelCall& call, const Patches::Task& task, int worker) {
    patches.for_each_group(task, [&](const Patches::Task& group) { run_group(call, group, worker); });
  };
  const auto run = [=, threads = request.threads](const KernelCall& call) {
    for (int64_t round = 0; round < images.rounds; ++round) {
      if (!images.in_place) start(call, round);
      threads.for_each(patches.tasks(), [&](int64_t task, int worker) { run_task(call, patches[task], worker); });
    }
  };
  RowKernel rows = images.rounds == 1 ? patches.by_rows(run_task) : RowKernel();
  if (!images.in_place) rows.start = start;
  return Kernel{run, bytes, rows, true};
}

}  // namespace dragonet::cpu
