// What a file holds for the NPU or the GPU: a graph for each partition, as compiled code, as an operator list (a
// GraphSpec), or as both.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "base/tensor.h"

namespace dragonet::qnn {

// One input or output of a graph.
struct Port {
  TensorType type;  // The type that the rest of the program sees.
  Element element = Element::kFloat16;
  Shape shape;  // QNN's shape, which has the same elements in the same order.
  TensorIndex index = 0;
  uint32_t id = 0;
  bool saturate = false;  // Whether it is a float mask; see narrowing.h.
  Encoding encoding;      // Set for a float tensor that the NPU holds quantized.
  // If not 0, the bytes pass through unconverted, as an imported graph's do, and this is their abi::Element.
  uint32_t given_element = 0;
  bool guarded = false;      // Whether a run fails as out of range if `element` cannot hold this input.
  bool holds_fills = false;  // Whether this mask's elements first go through compressed_fill().
  bool tiled = false;

  void fields(auto& field) {
    field("type", type);
    field("element", element);
    field("shape", shape);
    field("index", index);
    field("id", id);
    field("saturate", saturate);
    field("encoding", encoding);
    field("given_element", given_element);
    field("guarded", guarded);
    field("holds_fills", holds_fills);
    field("tiled", tiled);
  }
};

struct GraphData {
  std::vector<Port> inputs, outputs;
  // An error message for each of the graph's last outputs, which the partition does not expose. Each such output is one
  // element, and fails the run unless it is 0.
  std::vector<std::string> failures;
  // The number of outputs that exist only for `watches` to test. They come just before the outputs of `failures`, and
  // the caller never sees them.
  int32_t watch_outputs = 0;
  std::vector<Watch> watches;
  int32_t context = 0;
  std::vector<Source> sources;
  std::vector<Limit> limits;
  std::string name;  // Set only for an imported graph. Others use graph_name().

  void fields(auto& field) {
    field("context", context);
    field("name", name);
    field("sources", sources);
    field("limits", limits);
    field("failures", failures);
    field("watch_outputs", watch_outputs);
    field("watches", watches);
    field("inputs", inputs);
    field("outputs", outputs);
  }
};

struct ContextData {
  ConstantId binary = -1;  // -1 if the context is always prepared from the operator lists.
  bool shares_weights = false;
  int64_t spill_bytes = 0;  // The size of its spill buffer. Set only if there are several contexts.

  void fields(auto& field) {
    field("binary", binary);
    field("shares_weights", shares_weights);
    field("spill_bytes", spill_bytes);
  }
};

struct BackendData {
  std::string soc, qnn_version;
  std::vector<ContextData> contexts;
  std::vector<GraphData> graphs;
  std::vector<GraphSpec> lists;  // One for each graph, or none.
  GpuPrecision gpu_precision = GpuPrecision::kFloat16;

  void fields(auto& field) {
    field("soc", soc);
    field("qnn_version", qnn_version);
    field("contexts", contexts);
    field("graphs", graphs);
    field("lists", lists);
    field("gpu_precision", gpu_precision);
  }
};

// Parses and validates a file's backend data.
Result<BackendData> read_backend_data(const Tree& tree, std::span<const Bytes> constants);

// The SoC whose emulator stands in for the GPU. Only v68 computes fp32 as fp32.
inline std::string_view gpu_stand_in(GpuPrecision precision) {
  return precision == GpuPrecision::kFloat32 ? "SM8350" : "SM8650";
}

}  // namespace dragonet::qnn
