#include "backends/cpu/run/chain.h"

#include <cstring>

#include "backends/cpu/kernels/blocking.h"

namespace dragonet::cpu {
namespace {

std::string common_module(std::string a, const std::string& b) {
  while (!a.empty() && !cat(b, ".").starts_with(cat(a, ".")))
    a.resize(a.find('.') == std::string::npos ? 0 : a.rfind('.'));
  return a;
}

}  // namespace

Result<Chain> Chain::make(std::span<const PreparedStep> steps, const TensorType& input, Threads threads) {
  DGN_REQUIRE(steps.size() <= kMostSteps && input.rank() == 4, "a chain may have at most ", kMostSteps,
              " steps, and its input must have 4 axes");
  Chain chain(steps, threads);
  bool by_rows = true;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Types& results = steps[i].outputs();
    DGN_REQUIRE(results.size() == 1 && results[0].rank() == 4 && results[0].elements() > 0 &&
                    (i == 0 || steps[i].data().inputs.size() <= kMostInputs),
                steps[i].data().op, " cannot be in a chain: it has too many inputs, or its result is not one image");
    const RowKernel& kernel = steps[i].row_kernel();
    by_rows &= kernel.run != nullptr && (i == 0 || kernel.start == nullptr);
    const Shape& shape = results[0].shape;
    chain.links_[i] = {i > 0 ? chain.links_[i - 1].out_height : input.shape[1], shape[1],
                       results[0].bytes() / shape[0] / shape[1],
                       Scratch<std::byte>::reserve(chain.scratch_bytes_, steps[i].scratch_bytes()).offset};
  }
  chain.band_height_ = by_rows ? chain.choose_band_height() : 0;
  const auto heights = chain.band_heights(chain.band_height_);
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    Link& link = chain.links_[i];
    link.band = chain.band_height_ > 0
                    ? Scratch<std::byte>::reserve(chain.scratch_bytes_, heights[i] * link.row_bytes, threads.count())
                    : Scratch<std::byte>::reserve(chain.scratch_bytes_, steps[i].outputs()[0].bytes());
  }
  chain.held_ = Scratch<Held>::reserve(chain.scratch_bytes_, 1, threads.count());
  return chain;
}

// Returns 0 if bands would be slower than whole layers.
int64_t Chain::choose_band_height() const {
  const Shape& result = steps_.back().outputs()[0].shape;
  const int64_t threads = threads_.count();
  const auto band_bytes = [&](int64_t height) {
    const auto heights = band_heights(height);
    int64_t bytes = 0;
    for (size_t i = 0; i + 1 < size(); ++i) bytes += heights[i] * links_[i].row_bytes;
    return bytes;
  };
  // Each band reads all the weights, so it needs enough pixels to make that worthwhile.
  int64_t weight_bytes = 0;
  for (const PreparedStep& step : steps_) weight_bytes += step.constant_bytes();
  const int64_t least_pixels = weight_bytes > cache_bytes() / 4 ? Blocking::kMaxRows : Blocking::kMaxRows / 4;
  // Several bands for each thread let a fast core help a slow one.
  const int64_t share = std::min(divide_up(result[0] * result[1], threads), result[1]);
  const int64_t bands_each = threads == 1 ? 1 : std::clamp<int64_t>(share * result[2] / (2 * Blocking::kMaxRows), 1, 6);
  constexpr int64_t kMostRows = 1024;
  const int64_t most = std::min(divide_up(share, bands_each), kMostRows);
  // The bands get 3/8 of the cache. The weights and the input and output rows fill the rest.
  int64_t height = 1;
  while (height < most && band_bytes(height + 1) <= cache_bytes() * 3 / 8) ++height;
  height = divide_up(share, divide_up(share, height));
  if (band_bytes(result[1]) > 4 * cache_bytes()) return height;
  // Each thread recomputes the rows that its first windows share with another thread's.
  const bool overlaps_little = band_heights(share)[0] * result[1] * 3 <= share * links_[0].out_height * 4;
  return overlaps_little && height * result[2] >= least_pixels ? height : 0;
}

std::array<int64_t, Chain::kMostSteps> Chain::band_heights(int64_t last_height) const {
  std::array<int64_t, kMostSteps> heights{};
  heights[size() - 1] = last_height;
  for (size_t i = size() - 1; i > 0; --i) {
    const RowKernel& kernel = steps_[i].row_kernel();
    heights[i - 1] = std::min((heights[i] - 1) * kernel.stride + kernel.extent, links_[i].in_height);
  }
  return heights;
}

// Returns the input rows that a step needs for its output `rows`, which must lie in one image.
Chain::Rows Chain::rows_under(size_t step, Rows rows) const {
  if (rows.first >= rows.last) return {};
  const RowKernel& kernel = steps_[step].row_kernel();
  const Link& link = links_[step];
  const int64_t top = rows.first % link.out_height * kernel.stride - kernel.padding;
  const int64_t bottom = top + (rows.last - rows.first - 1) * kernel.stride + kernel.extent;
  const int64_t image = rows.first / link.out_height * link.in_height;
  return {image + std::clamp<int64_t>(top, 0, link.in_height), image + std::clamp<int64_t>(bottom, 0, link.in_height)};
}

KernelCall Chain::call_of(size_t step, const AllOperands& operands, std::byte* scratch) const {
  return {step == 0 ? operands.first_inputs : Views(operands[step].inputs).first(steps_[step].data().inputs.size()),
          {&operands[step].output, 1},
          scratch + links_[step].scratch_at};
}

void Chain::run_band(AllOperands operands, Rows rows, std::byte* scratch, int worker) const {
  const KernelCall own{{}, {}, scratch};
  Held& held = *held_.in(own, worker);
  Held missing;
  missing[size() - 1] = rows;
  for (size_t i = size() - 1; i-- > 0;) {
    // A worker mostly takes neighbouring bands, whose windows overlap, so the rows that both need are kept.
    const Rows needed = rows_under(i + 1, missing[i + 1]);
    const bool goes_on = held[i].first <= needed.first && needed.first < held[i].last;
    const int64_t kept = goes_on ? std::min(held[i].last, needed.last) - needed.first : 0;
    std::byte* const band = links_[i].band.in(own, worker);
    if (kept > 0)
      std::memmove(band, band + (needed.first - held[i].first) * links_[i].row_bytes, kept * links_[i].row_bytes);
    held[i] = needed;
    missing[i] = {needed.first + kept, needed.last};
    // Kernels address whole images. So they get the address at which the image would start if the band were part of it.
    const uintptr_t origin = reinterpret_cast<uintptr_t>(band) - needed.first * links_[i].row_bytes;
    operands[i].output.data = operands[i + 1].inputs[0].data =
        reinterpret_cast<std::byte*>(origin);  // NOLINT(performance-no-int-to-ptr)
  }
  for (size_t i = 0; i < size(); ++i) {
    if (missing[i].first < missing[i].last)
      steps_[i].row_kernel().run(call_of(i, operands, scratch), missing[i].first, missing[i].last, worker);
  }
}

void Chain::run_in_bands(const AllOperands& operands, std::byte* scratch) const {
  if (const auto& start = steps_[0].row_kernel().start) start(call_of(0, operands, scratch));
  for (int worker = 0; worker < threads_.count(); ++worker) *held_.in({{}, {}, scratch}, worker) = {};
  const Shape& result = steps_.back().outputs()[0].shape;
  const int64_t bands = divide_up(result[1], band_height_);
  threads_.for_each(result[0] * bands, [&](int64_t task, int worker) {
    const int64_t image = task / bands * result[1];
    const int64_t top = task % bands * band_height_;
    run_band(operands, {image + top, image + std::min(top + band_height_, result[1])}, scratch, worker);
  });
}

Profile::Event Chain::describe(const AllOperands& operands, std::byte* scratch) const {
  Profile::Event event = steps_[0].describe();
  event.bytes = static_cast<double>(operands[size() - 1].output.type.bytes());
  for (size_t i = 0; i < size(); ++i) {
    for (const TensorView& view : call_of(i, operands, scratch).inputs.subspan(i > 0 ? 1 : 0))
      event.bytes += static_cast<double>(view.type.bytes());
    if (i == 0) continue;
    const Profile::Event next = steps_[i].describe();
    event.op += cat("+", next.op);
    event.module = common_module(event.module, next.module);
    event.multiply_adds += next.multiply_adds;
  }
  event.kernel = "chain";
  return event;
}

Status Chain::run(std::span<const Slot> slots, const SlotMemory& memory, TensorView* views, std::byte* scratch,
                  Profile* profile) const {
  AllOperands operands;
  for (size_t i = 0; i < size(); ++i) {
    const StepData& data = steps_[i].data();
    if (i == 0) {
      operands.first_inputs = memory.gather(slots, data.inputs, {views, data.inputs.size()});
    } else {
      memory.gather(slots, data.inputs, operands[i].inputs);
      operands[i].inputs[0] = operands[i - 1].output;
    }
    operands[i].output = data.feeds_next ? TensorView{steps_[i].outputs()[0], links_[i].band.in({{}, {}, scratch})}
                                         : memory.view(slots, data.outputs[0]);
  }
  if (band_height_ == 0) {
    for (size_t i = 0; i < size(); ++i) DGN_TRY(steps_[i].run(call_of(i, operands, scratch), profile));
    return {};
  }
  operands[size() - 1].output = steps_.back().result_in(operands[size() - 1].output);
  const auto in_bands = [&] {
    run_in_bands(operands, scratch);
    return Status();
  };
  return Profile::timed(profile, in_bands, [&] { return describe(operands, scratch); });
}

}  // namespace dragonet::cpu
