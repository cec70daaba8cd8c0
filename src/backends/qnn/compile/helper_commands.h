// What the compiler asks of Qualcomm's library, all of which happens in the helper process.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "runtime/backend.h"

namespace dragonet::qnn {

// The request of each command. Its constants are those of the graphs.
struct Request {
  BackendSettings settings;
  std::string soc;
  std::vector<GraphSpec> graphs;

  void fields(auto& field) {
    field("settings", settings);
    field("soc", soc);
    field("graphs", graphs);
  }
};

// Starts the library, and replies with its path, source and version.
inline constexpr std::string_view kProbeCommand = "qnn-probe";
Result<Container> serve_probe(const Container& request);

// Replies with why each graph is refused, or an empty string.
inline constexpr std::string_view kValidateCommand = "qnn-validate";
Result<Container> serve_validate(const Container& request);

// The reply's one constant is the context binary.
inline constexpr std::string_view kCompileCommand = "qnn-compile";
Result<Container> serve_compile(const Container& request);

struct CompileReply {
  std::string qnn_version;
  std::vector<std::vector<uint32_t>> port_ids;  // For each graph: its inputs', then its outputs'.

  void fields(auto& field) {
    field("qnn_version", qnn_version);
    field("port_ids", port_ids);
  }
};

}  // namespace dragonet::qnn
