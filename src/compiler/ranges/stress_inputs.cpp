#include "compiler/ranges/stress_inputs.h"

#include <cmath>
#include <random>

#include "base/extremes.h"
#include "compiler/graph/value_ranges.h"
#include "ops/custom.h"

namespace dragonet::ranges {
namespace {

// Returns, for each value, whether `from` reaches it with no matmul or lookup on the way.
std::vector<bool> reached_from(const Graph& graph, ValueId from) {
  std::vector<bool> reached(graph.values.size());
  reached[from] = true;
  for (const Node& node : graph.nodes) {
    const ops::Traits traits = node.op.traits();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (reached[node.inputs[i]] && !traits.is_matmul && !traits.saturable.has(i)) reached[node.outputs[0]] = true;
    }
  }
  return reached;
}

bool masks_scores(const Graph& graph, ValueId input) {
  const std::vector<bool> reached = reached_from(graph, input);
  const std::vector<bool> tolerant = tolerates_saturation(graph);
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    const ValueId id = node.outputs[0];
    return reached[id] && tolerant[id] && is_float(graph.type(id).dtype);
  });
}

// Returns the number of rows in the first embedding table that an integer input indexes, or 0 if there is none.
int64_t table_rows(const Graph& graph, ValueId input) {
  const std::vector<bool> reached = reached_from(graph, input);
  for (const Node& node : graph.nodes) {
    if (node.op.is(Family::kGather) && graph.is_constant(node.inputs[0]) && reached[node.inputs[1]])
      return graph.type(node.inputs[0]).shape[0];
  }
  return 0;
}

// Returns whether a float input is added directly to a softmax's scores, with zeros for the visible keys.
bool is_additive_mask(const Method& method, size_t input) {
  if (input >= method.example.size() || !is_float(method.example[input].type.dtype)) return false;
  const Extremes own = extremes_of(method.example[input].view());
  return own.high <= 0 && (own.low == 0 || own.low <= -kMaskMagnitude) && method.example.size() > 1 &&
         tolerates_saturation(method.graph)[method.graph.inputs[input]];
}

bool is_placeholder(const Tensor& example) {
  const Extremes own = extremes_of(example.view());
  return own.low == own.high && (own.low == 0 || own.low == 1);
}

// Returns whether a float tensor holds whole numbers that increase along its last axis.
bool holds_positions(const TensorView& tensor) {
  const int64_t width = tensor.type.rank() > 0 ? tensor.shape().back() : 1;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    if (tensor.get(i) != std::trunc(tensor.get(i)) || (i % width > 0 && tensor.get(i) <= tensor.get(i - 1)))
      return false;
  }
  return tensor.type.dtype == DType::kFloat32 && width > 2;
}

Result<Tensor> mapped(const Tensor& tensor, const std::function<double(double value, int64_t index)>& function) {
  DGN_LET(Tensor result, Tensor::allocate(tensor.type));
  const TensorView from = tensor.view();
  const TensorView to = result.view();
  for (int64_t i = 0, count = from.type.elements(); i < count; ++i) to.set(i, function(from.get(i), i));
  return result;
}

class StressInputMaker {
 public:
  explicit StressInputMaker(const Tracer& tracer)
      : tracer_(tracer), method_(tracer.method), graph_(method_.graph), signals_(signal_inputs(method_)) {}

  Result<std::vector<StressInput>> make() {
    stress_inputs_.push_back({"the example", StressInput::kOrdinary, tracer_.example()});
    DGN_LET(typical_, typical_call());
    stress_inputs_.push_back({"inputs like the example", StressInput::kOrdinary, typical_});
    // A custom kernel may not check its indices, and a size that depends on an integer could become arbitrarily large.
    const auto is_custom = [](const Node& node) { return node.op.as<ops::Custom>() != nullptr; };
    if (std::ranges::none_of(graph_.nodes, is_custom) && !graph_.is_dynamic()) DGN_TRY(vary_integers());
    DGN_TRY(vary_masks());
    if (!signals_.empty()) DGN_TRY(vary_signals());
    std::ranges::stable_sort(stress_inputs_, {}, &StressInput::kind);
    return stress_inputs_;
  }

  Result<Tensors> typical_call() {
    Tensors inputs = tracer_.example();
    for (const size_t i : signals_) {
      if (i >= method_.input_count()) continue;
      DGN_LET(inputs[i], typical_signal(inputs[i]));
    }
    if (method_.states_written.empty()) return inputs;
    // The typical states are those that one such call leaves behind.
    const Result<Tensors> results = tracer_.run(inputs);
    if (!results.ok()) return results.error().code() == ErrorCode::kCancelled ? results : inputs;
    tracer_.take_new_states(*results, inputs);
    return inputs;
  }

 private:
  // The standard distributions differ between C++ libraries, and the same inputs must give the same file everywhere.
  double uniform() { return static_cast<double>(random_()) / 0x1p32; }
  double normal() { return (uniform() + uniform() + uniform() + uniform() - 2) * std::sqrt(3.0); }

  Result<Tensor> typical_signal(const Tensor& example) {
    if (is_placeholder(example))
      return mapped(example, [&](double value, int64_t /*i*/) { return value == 0 ? normal() : 0.5 + uniform(); });
    return mapped(example, [&](double value, int64_t /*i*/) { return value * (0.5 + uniform()); });
  }

  // add() makes a stress input from the typical call, applying a Change to each input for which `change` returns one.
  using Change = std::function<double(double value, int64_t index)>;
  Status add(std::string name, StressInput::Kind kind, const std::function<Change(size_t input)>& change) {
    Tensors inputs = typical_;
    bool differs = false;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Change function = inputs[i].type.elements() > 0 ? change(i) : nullptr;
      if (!function) continue;
      DGN_LET(inputs[i], mapped(inputs[i], function));
      differs = true;
    }
    if (differs) stress_inputs_.push_back({std::move(name), kind, std::move(inputs)});
    return {};
  }

  // Returns how many values an integer input can take. Returns 0 for a counter such as a position, and -1 for an input
  // that must not be varied.
  int64_t choices_of(size_t input) const {
    const DType dtype = typical_[input].type.dtype;
    if (is_float(dtype) || dtype == DType::kBool) return -1;
    if (dtype == DType::kUInt8 && !is_padding_mask(method_, input)) return 256;
    const int64_t rows = table_rows(graph_, graph_.inputs[input]);
    if (is_padding_mask(method_, input) && (rows == 0 || masks_scores(graph_, graph_.inputs[input]))) return -1;
    return rows > 0 || size_of(dtype) >= 4 ? rows : -1;
  }

  Status vary_integers() {
    std::vector<int64_t> choices;
    for (size_t i = 0; i < typical_.size(); ++i) choices.push_back(choices_of(i));
    // A vocabulary has its most common tokens first.
    for (const int64_t most : {int64_t{INT32_MAX}, int64_t{1000}, int64_t{16}}) {
      DGN_TRY(add("other ids", StressInput::kOrdinary, [&](size_t i) -> Change {
        if (choices[i] <= 0 || (most != INT32_MAX && choices[i] <= most)) return nullptr;
        return [&, count = static_cast<double>(std::min(choices[i], most))](double /*value*/, int64_t /*index*/) {
          return std::floor(uniform() * count);
        };
      }));
    }
    // These shifts are primes above 2048, which fp16 cannot hold exactly.
    for (const int shift : {4099, 30011, 1000003}) {
      DGN_TRY(add(cat("integers ", shift, " larger"), shift < 32768 ? StressInput::kUnusual : StressInput::kExtreme,
                  [&](size_t i) -> Change {
                    if (choices[i] != 0 && !(i < method_.input_count() && holds_positions(method_.example[i].view())))
                      return nullptr;
                    return [=, start = choices[i] == 0 ? typical_[i] : method_.example[i]](
                               double /*value*/, int64_t index) { return start.view().get(index) + shift; };
                  }));
    }
    return {};
  }

  Status vary_masks() {
    // A bool may mean either "keep" or "hide".
    const std::array<std::tuple<const char*, StressInput::Kind, double>, 3> patterns = {{
        {"half-masked inputs", StressInput::kOrdinary, 0.5},
        {"masks of all zeros", StressInput::kUnusual, 0},
        {"masks of all ones", StressInput::kUnusual, 1},
    }};
    for (const auto& [name, kind, share] : patterns) {
      DGN_TRY(add(name, kind, [&, share = share](size_t i) -> Change {
        const bool is_additive = is_additive_mask(method_, i);
        if (!is_additive && !is_padding_mask(method_, i)) return nullptr;
        const Extremes own = extremes_of(typical_[i].view());
        const int64_t width = typical_[i].type.rank() > 0 ? typical_[i].type.shape.back() : 1;
        // The first element of each row says which value is the usual one.
        const double first = share == 0.5 ? typical_[i].view().get(0) : 1;
        return [=](double /*value*/, int64_t index) {
          const bool is_kept = static_cast<double>(index % width) < share * static_cast<double>(width);
          if (is_additive) return is_kept ? 0 : (own.low < 0 ? own.low : -kInfinity);
          return is_kept ? first : 1 - first;
        };
      }));
    }
    return {};
  }

  Status add_scaled(std::string name, StressInput::Kind kind, double factor) {
    DGN_LET(Tensors inputs, with_scaled(typical_, signals_, factor));
    stress_inputs_.push_back({std::move(name), kind, std::move(inputs)});
    return {};
  }

  Status vary_signals() {
    double peak = 0;
    for (const size_t i : signals_) {
      if (i < method_.input_count()) peak = std::max(peak, extremes_of(typical_[i].view()).magnitude());
    }
    DGN_TRY(add_scaled("silent inputs", StressInput::kUnusual, 0));
    DGN_TRY(add_scaled("inputs 1024 times smaller", StressInput::kUnusual, 0x1p-10));
    DGN_TRY(add_scaled("inputs 16 times larger", StressInput::kExtreme, 16));
    // A faint example may stand for inputs of the usual size.
    if (peak > 0 && peak < 0.25)
      DGN_TRY(add_scaled("inputs of about 1", StressInput::kUnusual, std::exp2(-std::ilogb(peak))));
    if (is_large(graph_)) return {};
    DGN_TRY(add_scaled("inputs 16384 times smaller", StressInput::kUnusual, 0x1p-14));
    if (peak * 1024 < 32768) DGN_TRY(add_scaled("inputs 1024 times larger", StressInput::kExtreme, 1024));
    if (!(peak > 0)) return {};
    DGN_TRY(add_scaled("the largest inputs that fp16 holds", StressInput::kExtreme, 32768 / peak));
    stress_inputs_.back().needs_earlier_move = true;
    return {};
  }

  const Tracer& tracer_;
  const Method& method_;
  const Graph& graph_;
  std::vector<size_t> signals_;
  std::mt19937 random_{1};  // NOLINT(cert-msc51-cpp, bugprone-random-generator-seed)
  Tensors typical_;
  std::vector<StressInput> stress_inputs_;
};

}  // namespace

Result<std::vector<StressInput>> make_stress_inputs(const Tracer& tracer) {
  const Method& method = tracer.method;
  return method.has_example() ? StressInputMaker(tracer).make() : std::vector<StressInput>();
}

Result<Tensors> typical_call(const Tracer& tracer) { return StressInputMaker(tracer).typical_call(); }

bool is_padding_mask(const Method& method, size_t input) {
  if (input >= method.example.size()) return false;
  const TensorView example = method.example[input].view();
  if (example.type.dtype == DType::kBool) return true;
  bool has_one = false;
  for (int64_t i = 0, count = example.type.elements(); i < count; ++i) {
    if (example.get(i) != 0 && example.get(i) != 1) return false;
    has_one |= example.get(i) == 1;
  }
  // A lone 1 may be a position, and a lone tensor of ones is a placeholder.
  if (!has_one || example.type.elements() < 3 || method.example.size() == 1) return false;
  return !is_float(example.type.dtype) || extremes_of(example).low == 0 ||
         masks_scores(method.graph, method.graph.inputs[input]);
}

std::vector<size_t> signal_inputs(const Method& method) {
  std::vector<size_t> signals;
  for (size_t i = 0; i < method.graph.inputs.size(); ++i) {
    const TensorType& type = method.graph.type(method.graph.inputs[i]);
    if (is_float(type.dtype) && type.elements() > 0 && !is_padding_mask(method, i) && !is_additive_mask(method, i))
      signals.push_back(i);
  }
  return signals;
}

Result<Tensors> with_scaled(Tensors inputs, std::span<const size_t> chosen, double factor) {
  for (const size_t i : chosen) {
    DGN_LET(inputs[i], mapped(inputs[i], [=](double value, int64_t /*index*/) { return value * factor; }));
  }
  return inputs;
}

bool has_placeholder_example(const Method& method) {
  return std::ranges::any_of(signal_inputs(method),
                             [&](size_t i) { return i < method.example.size() && is_placeholder(method.example[i]); });
}

bool is_large(const Graph& graph) {
  constexpr double kLargeWork = 1e9;
  double work = 0;
  for (const Node& node : graph.nodes) work += graph.work(node);
  return work > kLargeWork;
}

}  // namespace dragonet::ranges
