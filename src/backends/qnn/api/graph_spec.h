// A QNN graph as plain data. Lowering writes it, and graph_builder.h replays it into the library.
#pragma once

#include <string>
#include <vector>

#include "backends/qnn/api/abi.h"
#include "base/dims.h"
#include "base/encoding.h"
#include "format/container.h"

namespace dragonet::qnn {

// HTP's operators take no more axes than this, and none takes a tensor without any.
inline constexpr int kMaxNpuRank = 5;

// The fixed ones are unsigned codes of an Encoding. The signed ones are weights, biases and caches, with steps around
// zero.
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

// Of an int8 input that stays int8.
inline constexpr Encoding kWholeBytes{8, 1, 0};

// How real numbers are held.
inline Element element_for(const Encoding& encoding) {
  if (!encoding) return Element::kFloat16;
  return encoding.bits == 8 ? Element::kFixed8 : Element::kFixed16;
}
constexpr bool is_real(Element element) {
  return element == Element::kFloat16 || element == Element::kFixed8 || element == Element::kFixed16;
}

// A scale for each position along one axis, and perhaps a multiplier for each block across it.
struct ChannelScales {
  int32_t axis = 0, bits = 0;
  ConstantId scales = -1, multipliers = -1;  // Floats and bytes.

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
  bool tiled = false;  // An input in the tiles of base/pages.h.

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

// A number, or a constant tensor.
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
  std::string package;  // Empty for Qualcomm's own.

  void fields(auto& field) {
    field("package", package);
    field("type", type);
    field("inputs", inputs);
    field("outputs", outputs);
    field("parameters", parameters);
  }
};

// The node that some operators came from, for profiles.
struct Source {
  std::string op, module;
  double multiply_adds = 0, bytes = 0;
  int32_t end = 0;  // After its last operator. Its first follows those of the source before.

  void fields(auto& field) {
    field("op", op);
    field("module", module);
    field("multiply_adds", multiply_adds);
    field("bytes", bytes);
    field("end", end);
  }
};

// An input of indices, which is checked as it is handed over.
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

// An output that is checked after each run, which is out of range unless all its elements are from `low` to `high`.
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
  std::vector<OperatorSpec> operators;  // Producers first.
  std::vector<TensorIndex> inputs, outputs;
  std::vector<std::string> failures;  // What each of the last outputs means if it is not 0.
  std::vector<Source> sources;
  std::vector<Limit> limits;
  std::vector<Watch> watches;  // They move to the graph's description, and so are not stored here.
  int32_t optimization = 3;    // How hard Qualcomm's compiler for the NPU tries.
  int32_t schedule = 0;        // If not 0, one of that compiler's other orders of work, which it calls P points.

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

// How exact the GPU is. Hybrid stores fp16, and adds up in fp32.
enum class GpuPrecision { kFloat32, kFloat16, kHybrid };

inline std::span<const std::string_view> names_of(GpuPrecision /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"fp32", "fp16", "hybrid"};
  return kNames;
}

// That replaying a graph from a file reads nothing beyond its lists and `constants`.
Status validate(const GraphSpec& spec, std::span<const Bytes> constants);

// Calls `visit` with a reference to each number of a constant.
void for_each_constant(auto& spec, auto visit) {
  for (auto& tensor : spec.tensors) {
    for (auto* id : {&tensor.constant, &tensor.channels.scales, &tensor.channels.multipliers}) {
      if (*id >= 0) visit(*id);
    }
  }
}

// The names that the library knows them by.
inline std::string graph_name(size_t index) { return cat("g", index); }
inline std::string operator_name(const OperatorSpec& op, size_t index) { return cat(op.type, "_", index); }
inline std::string tensor_name(TensorIndex index) { return cat("t", index); }

}  // namespace dragonet::qnn
