#include "compiler/graph/spectra.h"

#include <ranges>

#include "compiler/graph/layers.h"
#include "ops/dynamic.h"
#include "ops/fourier.h"

namespace dragonet {
namespace {

// How a value relates to a spectrum. A node's result starts as the highest kind among its operands.
enum class Spectral {
  kNo,
  kBlended,  // A spectrum was added to other features, as FNet adds one to its residual stream.
  kBins,     // Its elements are bins, or bands of them.
};

// Returns the operator inside a `sized` node, such as a transform whose length varies. Other operators are unchanged.
Op unsized(const Op& op) {
  const auto* sized = op.as<ops::Sized>();
  const Result<Op> inner = sized != nullptr ? sized->resolve({}) : op;
  return inner.ok() ? *inner : op;
}

bool is_transform(const Op& op) { return op.as<ops::Fft>() != nullptr || op.as<ops::Stft>() != nullptr; }

// Returns whether a node adds up many channels with dense weights of both signs, as a learned layer does. The loud bins
// then outweigh the noise in the quiet ones. A filter bank does not count, since its weights are mostly zero or never
// negative. Nor does a convolution of one channel at a time, which is a filter such as a resampler.
bool mixes_channels(const Graph& graph, const Node& node) {
  if (!node.op.traits().is_matmul || is_transform(node.op)) return false;
  if (any_conv(node.op) != nullptr && graph.type(node.inputs[ops::kWeight]).shape[1] == 1) return false;
  return std::ranges::any_of(node.inputs | std::views::take(2), [&](ValueId id) {
    if (!graph.is_constant(id)) return false;
    const Tensor weight = graph.constant(id);
    const TensorView view = weight.view();
    const int64_t count = view.type.elements();
    int64_t negative = 0;
    for (int64_t i = 0; i < count; ++i) negative += view.get(i) < 0 ? 1 : 0;
    // About half of a learned layer's weights are negative.
    return 5 * negative > count;
  });
}

class SpectrumFinder {
 public:
  explicit SpectrumFinder(const Graph& graph) : graph_(graph) {
    for (const ValueId id : graph.inputs) is_signal_[id] = true;
    for (const Node& node : graph.nodes) follow(node);
  }

  // Walks backwards from where quiet bins matter, through their transform, to the nodes that prepared its signal.
  std::vector<bool> nodes_that_need_fp32(bool outputs_count) const {
    std::vector<bool> counts(graph_.values.size());
    for (const ValueId id : graph_.outputs) counts[id] = outputs_count && kinds_[id] == Spectral::kBins;
    std::vector<bool> needs(graph_.nodes.size());
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const ops::Traits traits = node.op.traits();
      const bool decides = traits.decision == ops::Decision::kCompares;
      needs[index] = std::ranges::any_of(node.outputs, [&](ValueId id) { return counts[id]; });
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (kinds_[node.inputs[i]] != Spectral::kNo && (decides || traits.magnifies.has(i))) needs[index] = true;
      }
      for (const ValueId id : node.inputs) {
        if (needs[index] && (kinds_[id] != Spectral::kNo || is_signal_[id])) counts[id] = true;
      }
    }
    return needs;
  }

 private:
  void follow(const Node& node) {
    Spectral kind = Spectral::kNo;
    bool is_signal = true;
    for (const ValueId id : node.inputs) {
      kind = std::max(kind, kinds_[id]);
      is_signal = is_signal && (is_signal_[id] || graph_.is_constant(id));
    }
    if ((is_signal || kind != Spectral::kNo) && mixes_channels(graph_, node)) return;
    for (const ValueId id : node.outputs) {
      kinds_[id] = kind_after(node, kind, is_signal);
      is_signal_[id] = is_signal || !is_float(graph_.type(id).dtype);
    }
  }

  Spectral kind_after(const Node& node, Spectral before, bool is_signal) const {
    const Op op = unsized(node.op);
    if (const auto* fft = op.as<ops::Fft>(); fft != nullptr && fft->dft.inverse) {
      // An inverse transform returns a signal, unless it is the first transform applied to a caller's complex numbers.
      return is_signal && before == Spectral::kNo && !fft->dft.real ? Spectral::kBins : Spectral::kNo;
    }
    if (is_transform(op)) return Spectral::kBins;
    const ops::Traits traits = op.traits();
    if (before == Spectral::kBlended && (traits.is_matmul || traits.scaling == ops::Scaling::kInvariant))
      return Spectral::kNo;
    const auto is_other_features = [&](ValueId id) {
      return !graph_.is_constant(id) && kinds_[id] != Spectral::kBins &&
             graph_.type(id) == graph_.type(node.outputs[0]);
    };
    const bool blends = traits.is_sum && std::ranges::any_of(node.inputs, is_other_features);
    return blends ? std::min(before, Spectral::kBlended) : before;
  }

  const Graph& graph_;
  std::vector<Spectral> kinds_ = std::vector<Spectral>(graph_.values.size());
  // By value: no learned layer lies between it and the inputs, so it may still have the caller's full precision.
  std::vector<bool> is_signal_ = std::vector<bool>(graph_.values.size());
};

}  // namespace

std::vector<bool> nodes_with_quiet_bins(const Graph& graph, bool outputs_count) {
  const auto transforms = [](const Node& node) { return is_transform(unsized(node.op)); };
  if (std::ranges::none_of(graph.nodes, transforms)) return std::vector<bool>(graph.nodes.size());
  return SpectrumFinder(graph).nodes_that_need_fp32(outputs_count);
}

}  // namespace dragonet
