// The interface to the part of a backend that runs on the workstation. runtime/backend.h has the part for the device.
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

// Says which tensors a backend quantizes when it computes a node in integers, and how.
struct IntegerForm {
  enum class Operand {
    // Not quantized.
    kExact,
    kQuantized,  // Quantized to the bit width of the node's activations.
    kSymmetric,  // Like kQuantized, with the zero point in the middle of the range.
    kBytes,      // Quantized to 8 bits, whatever the width of the activations.
  };
  enum class Weight {
    kNone,
    kChannels,  // A layer's weight, with a scale for each output channel.
    kBlocks,    // Like kChannels, but in 4 bits it may have a scale for each block.
    kTable,     // An embedding table, which is the first operand, in 8 bits with a scale for each row.
  };

  std::vector<Operand> inputs;  // Any operands after these are kExact.
  bool rounds_output = false;
  Encoding output;  // Set if the backend dictates the result's encoding.
  Weight weight = Weight::kNone;
  bool approximates = false;  // The backend adds error beyond quantization, since it uses a lookup table or a series.
  // Replaces `inputs` for an operator that knows its ranges, and so needs no calibration.
  std::vector<Encoding> given_inputs;
  // Floats are nearly as fast, so this form is used only after another integer layer, and only if it adds little noise.
  bool is_optional = false;
};

// Says how a backend's fp16 implementation of a node is worse than the exact result rounded to fp16.
struct Fp16Form {
  // The result has an absolute error of up to half of this, however small it is, unless Safeguards::precise is set.
  double error_step = 0;
  bool has_precise_form = false;
  // The range that one operand must stay in. Outside it, the result is finite but wrong.
  std::optional<Guard> domain;
  // An internal tensor, such as attention's scores, may reach this factor times the peaks of the first two operands.
  double inner_gain = 0;
};

// Estimates time on a device, in units of one 8-bit multiply-add on the backend. It only has to tell which of two
// choices is cheaper.
struct CostModel {
  // The cost of one multiply-add, indexed by Activations. If the target has an accelerator, fp32 means the CPU.
  std::array<double, 4> rates = {1, 1, 1, 1};
  double element = 0;      // The cost of reading or writing one 8-bit element.
  double weight_byte = 0;  // The cost of fetching one byte of weights from memory.
  double trip = 0;         // The cost of a round trip to the CPU.
  // The Graph::work that the CPU does in the time of one round trip. A partition with less is not worth offloading.
  double least_work = 0;
};

// Limits on the size of an accelerator's weights.
struct WeightLimits {
  int64_t shard_bytes = INT64_MAX;  // The most in one partition. A larger partition is cut into shards.
  // A second limit for each partition, on the memory that compiling takes. It counts weights unpacked, and once for
  // each graph that uses them.
  int64_t compiled_bytes = INT64_MAX;
  int64_t mapped_bytes = INT64_MAX;  // The most that can be mapped for one program, including state and buffers.
  bool are_shared = true;            // Whether graphs share weights. If not, each graph has a copy.
};

// A stand-in replaces compiled partitions that only a device can load. This function returns them in a form that this
// machine can run, and adds the constants that they need to `pool`.
using StandIn = std::function<schema::BackendData(ConstantPool& pool)>;

class BackendCompiler {
 public:
  virtual ~BackendCompiler() = default;

  // Returns the name of the Backend that loads this compiler's output.
  virtual std::string_view name() const = 0;
  // Returns, for each node, why this backend cannot take it, or an empty string if it can.
  virtual Result<std::vector<std::string>> refusals(const Graph& graph) = 0;
  // Returns whether the backend refuses the operator in every precision and shape. The CPU then decides how to quantize
  // it.
  virtual bool never_takes(const Op& /*op*/) const { return false; }
  // Compiles partitions into a form that this machine can run. Each partition keeps its index. An ErrorCode::kBackend
  // error means that the partitions are at fault, and makes the caller search for the node.
  virtual Result<schema::BackendData> compile(std::span<const Graph> partitions, ConstantPool& pool) = 0;
  // Like compile(), but for the user's file. It gets all of a variant's partitions, which come from `methods` methods
  // or shapes and may share weights. It sets `stand_in` if only the device can load the result.
  virtual Result<schema::BackendData> compile_for_file(std::span<const Graph> partitions, int /*methods*/,
                                                       ConstantPool& pool, StandIn& /*stand_in*/) {
    return compile(partitions, pool);
  }
  virtual WeightLimits weight_limits() const { return {}; }
  // Returns the most bytes of constants that a stand-in may add and still be loaded by a quick check.
  virtual int64_t most_stand_in_bytes() const { return INT64_MAX; }
  virtual CostModel cost_model() const { return {}; }
  // Returns how the backend quantizes a node that produces or quantizes float32, or nothing if it computes the node
  // only in floats.
  virtual std::optional<IntegerForm> integer_form(const Graph& /*graph*/, const Node& /*node*/,
                                                  const Precision& /*precision*/) const {
    return std::nullopt;
  }
  // Returns whether a float node can read an operand's 8-bit quantized values, if all other readers use those too.
  virtual bool can_read_quantized(const Graph& /*graph*/, const Node& /*node*/) const { return false; }
  // Returns the inaccuracies of a node in fp16 on this accelerator.
  virtual Fp16Form fp16_form(const Graph& /*graph*/, const Node& /*node*/) const { return {}; }
  // Returns whether the backend would honour Quantization::half on this node.
  virtual bool has_fp16_form(const Graph& /*graph*/, const Node& /*node*/) const { return false; }
  // Estimates how long a node takes to run on this machine. The estimate must depend only on the node.
  virtual double seconds_to_run(const Graph& /*graph*/, const Node& /*node*/) const { return 0; }
  // Returns the matrix routines for the compiler's own arithmetic. A CPU backend has them, and an accelerator returns
  // null.
  virtual const MatrixLoops* matrix_loops() const { return nullptr; }
};

}  // namespace dragonet
