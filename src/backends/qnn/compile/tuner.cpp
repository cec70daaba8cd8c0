#include "backends/qnn/compile/tuner.h"

#include "backends/qnn/compile/helper_commands.h"
#include "base/log.h"
#include "compiler/graph/subgraph.h"
#include "format/checksum.h"
#include "format/tree_codec.h"

namespace dragonet::qnn {

namespace {

// Returns a module's name up to its first number, such as "layers.3" for "layers.3.mlp", or "" if it has no number.
std::string_view numbered_module(std::string_view module) {
  const size_t digit = module.find_first_of("0123456789");
  return digit == std::string_view::npos ? "" : module.substr(0, module.find('.', digit));
}

// Splits a graph into blocks of a few numbered modules each. A block spans several modules because the NPU fetches the
// next weights while it computes.
std::vector<NodeIds> blocks_of(const Graph& graph) {
  constexpr int kModulesInBlock = 3;
  std::vector<NodeIds> blocks(1);
  std::string_view last;
  int modules = 0;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const std::string_view own = numbered_module(graph.nodes[index].origin.module);
    if (!own.empty() && std::exchange(last, own) != own && ++modules > kModulesInBlock) {
      blocks.emplace_back();
      modules = 1;
    }
    blocks.back().push_back(index);
  }
  return blocks;
}

}  // namespace

std::string_view Tuner::counted_soc() const {
  const std::string_view name = soc_.name;
  return name == "QCS9100" || name == "SA8797" ? name : "SA8255";
}

Result<int64_t> Tuner::cycles(const GraphSpec& spec, const ConstantPool& weights) {
  ConstantPool own;
  const Request request{runner_.settings,
                        std::string(counted_soc()),
                        {with_constants_in(own, spec, weights)},
                        {graph_name(0)},
                        soc_.vtcm_megabytes};
  const std::string text = encode(to_tree(request.graphs));
  const uint64_t key = checksum(std::as_bytes(std::span(text)));
  if (counted_.contains(key)) return counted_[key];
  DGN_LET(const Container message, runner_.helper.call(kCompileCommand, {to_tree(request), own.constants()},
                                                       compile_timeout_seconds(request.graphs)));
  DGN_LET(const CompileReply reply, parse<CompileReply>(message.description));
  return counted_[key] = reply.costs[0].cycles;
}

Result<int64_t> Tuner::cycles_by_block(const Graph& partition, const Dialect& dialect) {
  const std::vector<int> uses = partition.use_counts();
  int64_t total = 0;
  for (const NodeIds& block : blocks_of(partition)) {
    const std::string kind = join(block, " ", [&](int index) { return signature(partition, partition.nodes[index]); });
    if (!blocks_.contains(kind)) {
      ConstantPool weights;
      DGN_LET(const GraphSpec spec, lower(extract(partition, block, uses).graph, weights, dialect));
      DGN_LET(const int64_t counted, cycles(spec, weights));
      blocks_[kind] = counted;
    }
    total += blocks_[kind];
  }
  return total;
}

Result<Tactics> Tuner::best_tactics(const Graph& partition, Dialect dialect) {
  // A choice of tactics that fails to compile counts as infinitely slow.
  const auto count = [&]() -> Result<int64_t> {
    ConstantPool weights;
    const Result<GraphSpec> spec = lower(partition, weights, dialect);
    const Result<int64_t> counted = spec.ok() ? cycles(*spec, weights) : spec.error();
    if (!counted.ok() && counted.error().code() != ErrorCode::kBackend) return counted.error();
    return counted.ok() && *counted > 0 ? *counted : INT64_MAX;
  };
  DGN_LET(int64_t least, count());
  for (const auto& [name, choice] : kTactics) {
    bool& chosen = dialect.tactics.*choice;
    chosen = !chosen;
    DGN_LET(const int64_t other, count());
    if (other != least)
      log_line(cat("Turning ", name, chosen ? " on" : " off", " gives ", other, " cycles, against ", least));
    if (other >= least) chosen = !chosen;
    least = std::min(least, other);
  }
  return dialect.tactics;
}

}  // namespace dragonet::qnn
