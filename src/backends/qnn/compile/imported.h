// Context binaries and DLC files that other tools wrote.
#pragma once

#include "backends/qnn/api/socs.h"
#include "compiler/assemble/backend_compiler.h"
#include "format/container.h"

namespace dragonet::qnn {

// Commands of the helper. Each takes a Request, whose one constant is the binary or the DLC.

// Replies with the binary's SoC, versions, and each graph's tensors.
inline constexpr std::string_view kDescribeCommand = "qnn-describe";
Result<Container> serve_describe(const Container& request);

// Compiles the DLC for the SoC. The reply's one constant is the context binary.
inline constexpr std::string_view kComposeCommand = "qnn-compose";
Result<Container> serve_compose(const Container& request);

// Loads the binary, and runs the graphs in `names` on zeros.
inline constexpr std::string_view kTryCommand = "qnn-try";
Result<Container> serve_try(const Container& request);

// Returns a compiler for partitions that each consist of one Precompiled node.
std::shared_ptr<BackendCompiler> make_import_compiler(const Soc& soc);

}  // namespace dragonet::qnn
