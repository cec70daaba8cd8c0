// What a file holds for the NPU: one context binary, with a graph for each partition.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "base/tensor.h"

namespace dragonet::qnn {

// One input or output of a graph.
struct Port {
  TensorType type;  // As the rest of the program sees it.
  Element element = Element::kFloat16;
  Shape shape;  // The same elements in the same order.
  TensorIndex index = 0;
  uint32_t id = 0;
  bool saturate = false;  // A float input that is a mask; see narrowing.h.
  Encoding encoding;      // For a float that the NPU holds as codes.

  void fields(auto& field) {
    field("type", type);
    field("element", element);
    field("shape", shape);
    field("index", index);
    field("id", id);
    field("saturate", saturate);
    field("encoding", encoding);
  }
};

struct GraphData {
  std::vector<Port> inputs, outputs;
  // The graph's last outputs are not the partition's. Each is one element, and fails the run with this unless it is 0.
  std::vector<std::string> failures;

  void fields(auto& field) {
    field("failures", failures);
    field("inputs", inputs);
    field("outputs", outputs);
  }
};

struct BackendData {
  std::string soc, qnn_version;
  ConstantId context = 0;
  std::vector<GraphData> graphs;

  void fields(auto& field) {
    field("soc", soc);
    field("qnn_version", qnn_version);
    field("context", context);
    field("graphs", graphs);
  }
};

}  // namespace dragonet::qnn
