#include <cmath>
#include <map>

#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"

namespace dragonet::passes {
namespace {

using namespace ops;

// Recognizes an activation function by evaluating each chain of elementwise nodes on sample points, so it does not
// matter how the model writes the formula.
class FunctionFinder {
 public:
  explicit FunctionFinder(bool takes_all) : takes_all_(takes_all) {}

  Status start() {
    // The points are ±2^(k/2) from 2^-8 to 2^20, which reveals a clamp anywhere inside fp16's range.
    constexpr int64_t kPoints = 2 * 57;
    DGN_LET(points_, Tensor::allocate({DType::kFloat64, {kPoints}}));
    for (int64_t i = 0; i < kPoints / 2; ++i) {
      const double magnitude = std::exp2(static_cast<double>(i) / 2 - 8);
      points_.view().set(2 * i, magnitude);
      points_.view().set(2 * i + 1, -magnitude);
    }
    for (const char* name : {"gelu", "gelu_tanh", "silu", "sigmoid"}) {
      DGN_LET(known_[name], transformed(points_, Unary{name}));
    }
    if (takes_all_) {
      DGN_LET(known_["hardswish"], transformed(points_, Unary{"hardswish"}));
    }
    return {};
  }

  Status visit(Rewriter& rewriter, const Node& node) {
    const Graph& graph = rewriter.graph();
    const bool is_arithmetic = node.op.as<Unary>() != nullptr || node.op.as<Binary>() != nullptr;
    if (!is_arithmetic || !is_float(graph.type(node.outputs[0]).dtype) || (!takes_all_ && graph.is_dynamic(node)))
      return {};
    std::optional<ValueId> argument;
    std::vector<Tensor> operands;
    for (const ValueId id : node.inputs) {
      if (graph.is_constant(id)) {
        if (graph.type(id).elements() != 1) return {};
        DGN_LET(const Tensor number, transformed(graph.constant(id), Cast{DType::kFloat64}));
        operands.push_back({{DType::kFloat64, {}}, number.bytes});
        continue;
      }
      const Sampled own = sampled_.contains(id) ? sampled_.at(id) : Sampled{id, points_};
      if (argument.value_or(own.argument) != own.argument) return {};
      argument = own.argument;
      operands.push_back(own.values);
    }
    if (!argument || graph.type(*argument) != graph.type(node.outputs[0])) return {};
    DGN_LET(const auto results, evaluate(node.op, operands));
    const bool is_one_operator = node.inputs == ValueIds{*argument};
    for (const auto& [name, values] : known_) {
      if (!is_one_operator && agree(values, results[0])) return rewriter.replace(Unary{name}, {*argument});
    }
    sampled_[node.outputs[0]] = {*argument, results[0]};
    return {};
  }

 private:
  // A value that is a function of the single value `argument`, with that function's results at `points_`.
  struct Sampled {
    ValueId argument;
    Tensor values;
  };

  // Models write constants to three or four digits. The tolerance is a tenth of fp16's spacing, and still separates the
  // exact GELU from its tanh form, which differ by 5e-4.
  static bool agree(const Tensor& a, const Tensor& b) {
    for (int64_t i = 0; i < a.type.elements(); ++i) {
      if (!(std::fabs(a.view().get(i) - b.view().get(i)) <= 5e-5 * (1 + std::fabs(a.view().get(i))))) return false;
    }
    return true;
  }

  bool takes_all_;
  Tensor points_;
  std::map<std::string, Tensor> known_;
  std::map<ValueId, Sampled> sampled_;
};

Status run_finder(Graph& graph, bool takes_all) {
  FunctionFinder finder(takes_all);
  DGN_TRY(finder.start());
  return Rewriter::run(graph, "fuse functions",
                       [&](Rewriter& rewriter, const Node& node) { return finder.visit(rewriter, node); });
}

}  // namespace

Status fuse_functions(Graph& graph) { return run_finder(graph, false); }
Status fuse_all_functions(Graph& graph) { return run_finder(graph, true); }

}  // namespace dragonet::passes
