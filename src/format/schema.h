// What a .dgn file describes. docs/format.md explains each field.
#pragma once

#include <string>
#include <vector>

#include "base/rows.h"
#include "base/tree.h"
#include "format/slot.h"

namespace dragonet::schema {

// An axis whose size varies. For an input, the size is `scale` * symbol + `offset`, between `least` and `most`. A
// symbol has one value throughout a call. An axis with an empty symbol is independent of all others.
struct Extent {
  int64_t axis = 0;
  std::string symbol;
  int64_t scale = 1, offset = 0, least = 0, most = kMaxElements;

  void fields(auto& field) {
    field("axis", axis);
    field("symbol", symbol);
    field("scale", scale);
    field("offset", offset);
    field("least", least);
    field("most", most);
  }
};

// One input or output of a method.
struct Port {
  std::string name;
  TensorType type;  // With an example's size for each axis that varies.
  std::vector<Extent> extents;

  const Extent* extent(int64_t axis) const {
    const auto found = std::ranges::find(extents, axis, &Extent::axis);
    return found != extents.end() ? &*found : nullptr;
  }
  void fields(auto& field) {
    field("name", name);
    field("type", type);
    field("extents", extents);
  }
};

// A method's signature, which is the same in every variant.
struct Method {
  std::string name;
  std::vector<Port> inputs, outputs;
  Tree structure;         // How Python nests the flat inputs and outputs. The runtime does not read it.
  bool internal = false;  // True for a branch, or a loop's condition or body. Internal methods are listed last.

  void fields(auto& field) {
    field("name", name);
    field("inputs", inputs);
    field("outputs", outputs);
    field("structure", structure);
    field("internal", internal);
  }
};

// A tensor that a session keeps from run to run, and that all methods share.
struct State {
  std::string name;
  TensorType type;
  ConstantId initial = 0;

  void fields(auto& field) {
    field("name", name);
    field("type", type);
    field("initial", initial);
  }
};

enum class StepKind { kPartition, kIf, kWhile };

inline std::span<const std::string_view> names_of(StepKind /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"partition", "if", "while"};
  return kNames;
}

// Runs one partition of one backend, or a branch or loop over two internal methods (see ops/control.h).
struct Step {
  StepKind kind = StepKind::kPartition;
  int32_t backend = 0;  // An index into Variant::backends.
  int32_t partition = 0;
  std::vector<int32_t> methods;
  std::vector<SlotId> inputs, outputs;

  void fields(auto& field) {
    field("kind", kind);
    field("backend", backend);
    field("partition", partition);
    field("methods", methods);
    field("inputs", inputs);
    field("outputs", outputs);
  }
};

// Stores a slot's value in a state after a successful run.
struct StateWrite {
  int32_t state = 0;
  SlotId value = 0;
  SlotId position = -1;  // Unless this is -1, `value` holds only the rows to write at this position (see base/rows.h).
  RowWrite rows;

  void fields(auto& field) {
    field("position", position);
    rows.fields(field);
    field("state", state);
    field("value", value);
  }
};

// Where one operator runs, and where it came from.
struct Placement {
  std::string op, backend, module, source, reason;
  std::string precision;
  // The operator's error against fp32 in one call, if the variant's accuracy was measured. A null SQNR means no error.
  Tree sqnr_db;
  double max_error = 0;

  void fields(auto& field) {
    field("op", op);
    field("backend", backend);
    field("module", module);
    field("source", source);
    field("reason", reason);
    field("precision", precision);
    field("sqnr_db", sqnr_db);
    field("max_error", max_error);
  }
};

// What the compiler compared with PyTorch.
struct Check {
  std::string level = "none";  // "full", "partial" or "none".
  Tree sqnr_db;                // Null unless a variant of reduced precision was run whole.
  std::string unchecked;
  Tree predicted_db;  // For a quantized variant, the `sqnr_db` that the CPU's simulation predicted.

  void fields(auto& field) {
    field("level", level);
    field("sqnr_db", sqnr_db);
    field("unchecked", unchecked);
    field("predicted_db", predicted_db);
  }
};

// The error of the worst output against fp32, with the variant's quantization simulated on the CPU.
struct Accuracy {
  int64_t calls = 0;               // 0 if it was not measured.
  bool calibrated = false;         // True if the calls were calibration inputs, and false for the example.
  Tree sqnr_db;                    // Null if there is no error.
  std::vector<std::string> worst;  // If the accuracy is poor, the quantizations that cost the most.
  int64_t held_out = 0;            // How many of the calls were not used to fit ranges or weights.
  Tree kl_divergence;              // In nats, on the logits that follow from the method. Null if it was not measured.

  void fields(auto& field) {
    field("calls", calls);
    field("calibrated", calibrated);
    field("sqnr_db", sqnr_db);
    field("worst", worst);
    field("held_out", held_out);
    field("kl_divergence", kl_divergence);
  }
};

// A call is out of range unless the largest magnitude in this input is 0, or between `least` and `most`.
struct InputLimit {
  int32_t input = 0;
  double least = 0, most = kInfinity;

  void fields(auto& field) {
    field("input", input);
    field("least", least);
    field("most", most);
  }
};

inline constexpr size_t kProbeSums = 16;
inline constexpr int64_t kMostExpectations = 8;

// One input of a probe: uniform noise from `least` to `most`, which runtime/probe.h makes.
struct Noise {
  double least = 0, most = 0;

  void fields(auto& field) {
    field("least", least);
    field("most", most);
  }
};

// The expected value of a slot after one step of a probe: the sums of runtime/probe.h, in multiples of `unit`.
struct Expectation {
  int32_t step = 0;
  SlotId slot = 0;
  double unit = 1;
  std::vector<int32_t> sums;

  void fields(auto& field) {
    field("step", step);
    field("slot", slot);
    field("unit", unit);
    field("sums", sums);
  }
};

// A plan's self-test. The first `steps` steps run on noise, from the initial state. If `steps` is 0, the plan has no
// probe.
struct Probe {
  int32_t steps = 0;
  std::vector<Noise> inputs;
  std::vector<Expectation> expected;

  void fields(auto& field) {
    field("steps", steps);
    field("inputs", inputs);
    field("expected", expected);
  }
};

// How one variant runs one method.
struct Plan {
  int32_t method = 0;
  // If not empty, the plan takes only these input types. The method may have plans for others.
  std::vector<TensorType> only_for;
  // Unless this is -1, it is the index of an input that holds a position, and the plan is a faster form of an earlier
  // plan, for positions up to `last_position`. It reads only the first pages of the caches. Such forms are listed
  // smallest first.
  int32_t position_input = -1;
  int64_t last_position = 0;
  std::vector<InputLimit> limits;
  std::vector<Slot> slots;
  int64_t arena_bytes = 0;
  std::vector<Step> steps;
  std::vector<SlotId> outputs;
  std::vector<StateWrite> state_writes;
  std::vector<Placement> placement;
  Check check;
  Accuracy accuracy;
  Probe probe;

  bool is_form_of(const Plan& whole) const {
    return position_input >= 0 && method == whole.method && only_for == whole.only_for;
  }
  void fields(auto& field) {
    field("method", method);
    field("only_for", only_for);
    field("position_input", position_input);
    field("last_position", last_position);
    field("limits", limits);
    field("slots", slots);
    field("arena_bytes", arena_bytes);
    field("steps", steps);
    field("outputs", outputs);
    field("state_writes", state_writes);
    field("placement", placement);
    field("check", check);
    field("accuracy", accuracy);
    field("probe", probe);
  }
};

// All of one backend's partitions. Only that backend reads `data`.
struct BackendData {
  std::string name;
  Tree data;
  Tree summary;  // Facts for people, such as sizes and versions.

  void fields(auto& field) {
    field("name", name);
    field("data", data);
    field("summary", summary);
  }
};

// The whole model, compiled for one target at one precision.
struct Variant {
  std::string target, precision;
  std::vector<BackendData> backends;
  std::vector<Plan> plans;

  void fields(auto& field) {
    field("target", target);
    field("precision", precision);
    field("backends", backends);
    field("plans", plans);
  }
};

struct Program {
  std::string producer;
  Tree metadata;
  std::vector<Method> methods;
  std::vector<State> states;
  std::vector<Variant> variants;
  Tree language_model;  // Null, or what generate/schema.h describes.
  Tree task;            // Null, or a map with a task's "name", such as "speech", and what that task needs.

  void fields(auto& field) {
    field("language_model", language_model);
    field("task", task);
    field("producer", producer);
    field("metadata", metadata);
    field("methods", methods);
    field("states", states);
    field("variants", variants);
  }
};

template <class Items>
std::vector<TensorType> types_of(const Items& items) {
  std::vector<TensorType> types;
  types.reserve(items.size());
  for (const auto& item : items) types.push_back(item.type);
  return types;
}

}  // namespace dragonet::schema
