// What the compiler asks of Qualcomm's library, all of which happens in the helper process.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/api/library.h"
#include "runtime/backend.h"

namespace dragonet::qnn {

// These timeouts are long enough that only a hang should reach them.
inline constexpr double kQueryTimeoutSeconds = 120;
double compile_timeout_seconds(std::span<const GraphSpec> graphs);

// The request of each command. Its constants are those of the graphs.
struct Request {
  BackendSettings settings;
  std::string soc;
  std::vector<GraphSpec> graphs;
  // The fields below, up to `validates`, are for compiling.
  std::vector<std::string> names;
  uint32_t vtcm_megabytes = 0;
  bool shares_weights = false;
  bool is_shard = false;  // The context is one of several, so the size of its spill buffer must be known.
  bool validates = true;  // Each operator is validated before it is compiled.
  std::string folder;     // The folder for DLC files.

  void fields(auto& field) {
    field("names", names);
    field("vtcm_megabytes", vtcm_megabytes);
    field("shares_weights", shares_weights);
    field("is_shard", is_shard);
    field("validates", validates);
    field("folder", folder);
    field("settings", settings);
    field("soc", soc);
    field("graphs", graphs);
  }
};

// The helper has one thread and exits after one command, so nothing here locks or frees.
struct Job {
  Request request;
  Library* library;
  abi::Handle device;
};
Result<Job> start_job(const Container& message);

// Starts the library, and replies with its path, source and version.
inline constexpr std::string_view kProbeCommand = "qnn-probe";
Result<Container> serve_probe(const Container& request);

// Replies with why each graph is refused, or an empty string.
inline constexpr std::string_view kValidateCommand = "qnn-validate";
Result<Container> serve_validate(const Container& request);

// Compiles the graphs into one context. The reply's only constant is the context binary.
inline constexpr std::string_view kCompileCommand = "qnn-compile";
Result<Container> serve_compile(const Container& request);

// Writes each graph into the folder as NAME.dlc.
inline constexpr std::string_view kDlcCommand = "qnn-dlc";
Result<Container> serve_dlc(const Container& request);

// What Qualcomm's compiler expects of one run of a graph.
struct Cost {
  int64_t cycles = 0;  // 0 for a phone's SoC, for which the library gives no estimate.
  int64_t ddr_bytes = 0;
  int64_t spill_bytes = 0;  // The part of ddr_bytes that is written because VTCM is full.

  void fields(auto& field) {
    field("cycles", cycles);
    field("ddr_bytes", ddr_bytes);
    field("spill_bytes", spill_bytes);
  }
};

struct CompileReply {
  std::string qnn_version;
  std::vector<std::vector<uint32_t>> port_ids;  // For each graph, the ids of its inputs and then its outputs.
  std::vector<Cost> costs;
  int64_t spill_buffer_bytes = 0;

  void fields(auto& field) {
    field("qnn_version", qnn_version);
    field("port_ids", port_ids);
    field("costs", costs);
    field("spill_buffer_bytes", spill_buffer_bytes);
  }
};

}  // namespace dragonet::qnn
