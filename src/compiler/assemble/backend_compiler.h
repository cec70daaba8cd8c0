// The half of a backend that runs on the workstation. runtime/backend.h has the other.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "compiler/assemble/matrix_loops.h"
#include "compiler/graph/constant_pool.h"
#include "compiler/graph/graph.h"
#include "format/schema.h"

namespace dragonet {

// What a backend rounds when it computes a node in integers.
struct IntegerForm {
  enum class Operand {
    kExact,
    kRounded,    // To the width of the node's activations.
    kSymmetric,  // The same, with zero in the middle.
    kBytes,      // To 8 bits, whatever that width.
  };
  enum class Weight {
    kNone,
    kChannels,  // A layer's, with a scale for each output channel.
    kBlocks,    // The same, and in 4 bits it may have a scale for each block.
    kTable,     // The first operand, in 8 bits with a scale for each row.
  };

  std::vector<Operand> inputs;  // Any after these are exact.
  bool rounds_output = false;
  Encoding output;  // If the backend leaves no choice.
  Weight weight = Weight::kNone;
  bool approximates = false;  // Beyond rounding: it takes its function from a table or a series.
  // In place of `inputs`, for an operator that knows its own ranges. It needs no calibration.
  std::vector<Encoding> given_inputs;
  // Floats are nearly as quick, so it is taken only after another integer layer, and where it adds little noise.
  bool is_optional = false;
};

// Where a backend's fp16 form of a node falls short of rounding the exact result.
struct HalfForm {
  // Its result may be off by half of this however small it is, unless Safeguards::precise is set.
  double error_step = 0;
  bool has_precise_form = false;
  // Beyond these values of one operand, the result is finite and wrong.
  std::optional<Guard> domain;
  // A tensor inside it, such as attention's scores, may reach this times the peaks of its first two operands.
  double inner_gain = 0;
};

// A rough measure of time on a device, in the backend's 8-bit multiply-adds. It only has to say which of two choices is
// cheaper.
struct CostModel {
  // One multiply-add, by Activations. Beside an accelerator, fp32 means the CPU.
  std::array<double, 4> rates = {1, 1, 1, 1};
  double element = 0;      // Reading or writing one, in 8 bits.
  double weight_byte = 0;  // Fetching one from memory.
  double trip = 0;         // To the CPU and back.
  // The Graph::work that the CPU gets through during such a trip. A partition with less is not worth one.
  double least_work = 0;
};

// What bounds an accelerator's weights.
struct WeightLimits {
  int64_t shard_bytes = INT64_MAX;  // In one partition. A larger one is cut.
  // The same for the memory that compiling takes: unpacked, and counted once for each graph that has them.
  int64_t compiled_bytes = INT64_MAX;
  int64_t mapped_bytes = INT64_MAX;  // All that it can map for one program, with state and buffers.
  bool are_shared = true;            // Otherwise each graph has a copy.
};

// Gives the same partitions in a form that this machine can run, and adds the constants that this needs.
using StandIn = std::function<schema::BackendData(ConstantPool& pool)>;

class BackendCompiler {
 public:
  virtual ~BackendCompiler() = default;

  // That of the Backend that loads its output.
  virtual std::string_view name() const = 0;
  // For each node, why this backend cannot take it, or an empty string if it can.
  virtual Result<std::vector<std::string>> refusals(const Graph& graph) = 0;
  // Whether it refuses the operator in every precision and shape. Its roundings are then the CPU's to choose.
  virtual bool never_takes(const Op& /*op*/) const { return false; }
  // Compiles partitions, which keep their numbers, in a form that this machine can run.
  // An ErrorCode::kBackend failure blames the partitions, and the caller looks for the node at fault.
  virtual Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) = 0;
  // The same for the user's file: all of a variant's partitions, which come from `methods` methods or shapes and may
  // share weights. Sets `stand_in` if only the device can load the result.
  virtual Result<schema::BackendData> compile_for_file(std::span<const Graph> partitions, int /*methods*/,
                                                       ConstantPool& pool, StandIn& /*stand_in*/) {
    return compile(partitions, pool);
  }
  virtual WeightLimits weight_limits() const { return {}; }
  // The most constants that a stand-in may add, if a quick check is to load it.
  virtual int64_t most_stand_in_bytes() const { return INT64_MAX; }
  virtual CostModel cost_model() const { return {}; }
  // For a node that gives or rounds float32. Nothing, if it computes such a node only in floats.
  virtual std::optional<IntegerForm> integer_form(const Graph& /*graph*/, const Node& /*node*/,
                                                  const Precision& /*precision*/) const {
    return std::nullopt;
  }
  // Whether a node that computes in floats can read an operand's 8-bit codes, if all its other readers take those.
  virtual bool can_read_quantized(const Graph& /*graph*/, const Node& /*node*/) const { return false; }
  // For an accelerator's node in fp16.
  virtual HalfForm half_form(const Graph& /*graph*/, const Node& /*node*/) const { return {}; }
  // Whether it would honour Quantization::half.
  virtual bool has_half_form(const Graph& /*graph*/, const Node& /*node*/) const { return false; }
  // About how long running a node takes on this machine. It must depend on nothing but the node.
  virtual double seconds_to_run(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }
  // What the compiler does its own arithmetic with. A target's CPU has them, and an accelerator gives null.
  virtual const MatrixLoops* matrix_loops() const { return nullptr; }
};

}  // namespace dragonet
