// A QNN graph as plain data. Lowering writes it, and graph_builder.h replays it into the library.
#pragma once

#include <string>
#include <vector>

#include "backends/qnn/api/abi.h"
#include "base/dims.h"
#include "base/encoding.h"
#include "format/container.h"

namespace dragonet::qnn {

// HTP's operators take at most this many axes, and at least one.
inline constexpr int kMaxNpuRank = 5;

// kFixed8 and kFixed16 are unsigned quantized values with an Encoding. kSigned8 and kSigned32 are symmetrically
// quantized weights, biases and caches.
enum class Element { kFloat16, kFloat32, kInt32, kUInt32, kBool, kFixed8, kFixed16, kSigned8, kSigned32 };

inline std::span<const std::string_view> names_of(Element /*tag*/) {
  static constexpr std::array<std::string_view, 9> kNames = {"float16", "float32", "int32",   "uint32",  "bool",
                                                             "fixed8",  "fixed16", "signed8", "signed32"};
  return kNames;
}

constexpr int64_t size_of(Element element) {
  return std::array{2, 4, 4, 4, 1, 1, 2, 1, 4}[static_cast<size_t>(element)];
}

constexpr abi::Element to_abi(Element element) {
  using enum abi::Element;
  return std::array{
      kFloat16, kFloat32, kInt32, kUInt32, kBool, kFixed8, kFixed16, kSigned8, kSigned32}[static_cast<size_t>(element)];
}

inline abi::Quantization to_abi(const Encoding& encoding) {
  if (!encoding) return {};
  return {.definition = abi::Quantization::kDefined,
          .kind = abi::Quantization::kTensor,
          .tensor = {static_cast<float>(encoding.scale), static_cast<int32_t>(-encoding.zero)}};
}

// The encoding of an int8 input that enters the graph unchanged.
inline constexpr Encoding kInt8Encoding{8, 1, 0};

// Returns the element type that holds real numbers in this encoding: fp16 if the encoding is empty.
inline Element element_for(const Encoding& encoding) {
  if (!encoding) return Element::kFloat16;
  return encoding.bits == 8 ? Element::kFixed8 : Element::kFixed16;
}
constexpr bool is_real(Element element) {
  return element == Element::kFloat16 || element == Element::kFixed8 || element == Element::kFixed16;
}

// Per-channel quantization: a scale for each position along `axis`, and optionally a multiplier for each block of a
// channel.
struct ChannelScales {
  int32_t axis = 0, bits = 0;
  ConstantId scales = -1, multipliers = -1;  // The scales are floats, and the multipliers are bytes.

  void fields(auto& field) {
    field("axis", axis);
    field("bits", bits);
    field("scales", scales);
    field("multipliers", multipliers);
  }
};

using TensorIndex = int32_t;

struct TensorSpec {
  Element element = Element::kFloat16;
  Shape shape;
  ConstantId constant = -1;
  Encoding encoding;
  ChannelScales channels;
  bool tiled = false;  // Whether it is an input in the tiled layout of base/pages.h.

  int64_t bytes() const { return shape.product() * size_of(element); }
  void fields(auto& field) {
    field("element", element);
    field("shape", shape);
    field("constant", constant);
    field("encoding", encoding);
    field("channels", channels);
    field("tiled", tiled);
  }
};

// An operator's parameter: a number, or a constant tensor.
struct Parameter {
  std::string name;
  Element element = Element::kUInt32;
  double value = 0;
  TensorIndex tensor = -1;

  void fields(auto& field) {
    field("name", name);
    field("element", element);
    field("value", value);
    field("tensor", tensor);
  }
};

struct OperatorSpec {
  std::string type;
  std::vector<TensorIndex> inputs, outputs;
  std::vector<Parameter> parameters;
  std::string package;  // The op package. It is empty for QNN's built-in operators.

  void fields(auto& field) {
    field("package", package);
    field("type", type);
    field("inputs", inputs);
    field("outputs", outputs);
    field("parameters", parameters);
  }
};

// The node that a run of consecutive operators was lowered from. Profiles report times by node.
struct Source {
  std::string op, module;
  double multiply_adds = 0, bytes = 0;
  int32_t end = 0;  // The index after the node's last operator. The run starts where the previous source ends.

  void fields(auto& field) {
    field("op", op);
    field("module", module);
    field("multiply_adds", multiply_adds);
    field("bytes", bytes);
    field("end", end);
  }
};

// An input of indices, which the CPU checks to be in [0, end) before each run.
struct Limit {
  int32_t input = 0;
  int64_t end = 0;
  std::string message;

  void fields(auto& field) {
    field("input", input);
    field("end", end);
    field("message", message);
  }
};

// An output that the CPU checks after each run. The run is out of range unless every element is in [low, high].
struct Watch {
  int32_t output = 0;
  double low = 0, high = 0;
  std::string message;

  void fields(auto& field) {
    field("output", output);
    field("low", low);
    field("high", high);
    field("message", message);
  }
};

struct GraphSpec {
  std::vector<TensorSpec> tensors;
  std::vector<OperatorSpec> operators;  // In topological order.
  std::vector<TensorIndex> inputs, outputs;
  // An error message for each of the last outputs, for when that output is not 0.
  std::vector<std::string> failures;
  std::vector<Source> sources;
  std::vector<Limit> limits;
  std::vector<Watch> watches;  // These move to GraphData, and so are not stored here.
  int32_t optimization = 3;    // The optimisation level of Qualcomm's NPU compiler.
  int32_t schedule = 0;        // If not 0, an alternative schedule of that compiler, which calls it a P point.

  void fields(auto& field) {
    field("sources", sources);
    field("limits", limits);
    field("optimization", optimization);
    field("schedule", schedule);
    field("failures", failures);
    field("tensors", tensors);
    field("operators", operators);
    field("inputs", inputs);
    field("outputs", outputs);
  }
};

// The GPU's precision. kHybrid stores fp16, and accumulates in fp32.
enum class GpuPrecision { kFloat32, kFloat16, kHybrid };

inline std::span<const std::string_view> names_of(GpuPrecision /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"fp32", "fp16", "hybrid"};
  return kNames;
}

// Checks that replaying an untrusted graph reads nothing outside its own lists and `constants`.
Status validate(const GraphSpec& spec, std::span<const Bytes> constants);

// Calls `visit` with a reference to each ConstantId in the graph.
void for_each_constant(auto& spec, auto visit) {
  for (auto& tensor : spec.tensors) {
    for (auto* id : {&tensor.constant, &tensor.channels.scales, &tensor.channels.multipliers}) {
      if (*id >= 0) visit(*id);
    }
  }
}

// The names under which Qualcomm's library knows graphs, operators and tensors.
inline std::string graph_name(size_t index) { return cat("g", index); }
inline std::string operator_name(const OperatorSpec& op, size_t index) { return cat(op.type, "_", index); }
inline std::string tensor_name(TensorIndex index) { return cat("t", index); }

}  // namespace dragonet::qnn
