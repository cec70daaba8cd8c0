#include "compiler/check/primer.h"

#include <map>
#include <mutex>

#include "compiler/assemble/assembler.h"
#include "format/tree_codec.h"
#include "ops/binary.h"

namespace dragonet {
namespace {

// The primer's channels fill whole blocks on the NPU, so that no lane stays zero. Its input is meant to be zeros.
Result<Bytes> compile_primer(const Target& target) {
  const TensorType type{DType::kFloat32, {1, 64, 64, 128}};
  Graph graph;
  DGN_LET(const Tensor offset, Tensor::allocate({DType::kFloat32, {}}));
  offset.view().set(0, 77.7);
  DGN_LET(const ValueId filled, graph.add(ops::Binary{"add"}, {graph.add_input(type), graph.add_constant(offset)}));
  DGN_LET(graph.outputs.emplace_back(), graph.add(ops::Binary{"mul"}, {filled, filled}));
  if (!target.has_fp16 && !target.is_fp32()) {
    const Encoding encoding = Encoding::spanning(-100, 100, 8);
    graph.nodes[0].quantization = std::make_shared<Quantization>(Quantization{{encoding, encoding}, encoding});
    graph.nodes[1].quantization =
        std::make_shared<Quantization>(Quantization{{encoding, encoding}, Encoding::spanning(-1e4, 1e4, 8)});
  }
  DGN_LET(const ProgramFile file, assemble_graph(std::move(graph), target, true));
  return write_program(file.program, file.constants);
}

}  // namespace

Result<Bytes> make_primer(const Target& target, const BackendSettings& settings) {
  // Compiling the primer takes as long as a small model does, so a process does it once for each target and library.
  static std::mutex mutex;
  static std::map<std::string, Bytes> made;
  const std::string key = cat(target.name, target.is_fp32() ? " fp32 " : " ", encode(to_tree(settings)));
  if (const std::scoped_lock lock(mutex); made.contains(key)) return made.at(key);
  Result<Bytes> primer = compile_primer(target);
  if (!primer.ok()) return primer.error().code() == ErrorCode::kBackend ? Bytes() : primer;
  const std::scoped_lock lock(mutex);
  return made[key] = *primer;
}

}  // namespace dragonet
