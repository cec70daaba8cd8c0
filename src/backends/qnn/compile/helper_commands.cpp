#include "backends/qnn/compile/helper_commands.h"

#include "backends/qnn/api/graph_builder.h"
#include "base/record.h"

namespace dragonet::qnn {
namespace {

// The helper has one thread and exits after one command, so nothing here locks or frees.
struct Job {
  Request request;
  const Soc* soc;
  Library* library;
  abi::Handle device;
};

Result<Job> start(const Container& message) {
  DGN_LET(Request request, parse<Request>(message.description));
  const Soc* soc = find_soc(request.soc);
  DGN_REQUIRE(soc != nullptr, "the SoC '", request.soc, "' is unknown");
  DGN_LET(Library* const library, Library::open(request.settings));
  DGN_LET(const abi::Handle device, library->device(*soc));
  return Job{std::move(request), soc, library, device};
}

Result<Bytes> save(const abi::Functions& call, abi::Handle context) {
  uint64_t size = 0;
  DGN_TRY(check(call.context_size(context, &size), "save the NPU code"));
  DGN_LET(const Buffer buffer, Buffer::allocate(static_cast<int64_t>(size)));
  DGN_TRY(check(call.save_context(context, buffer.data(), size, &size), "save the NPU code"));
  return buffer.bytes().slice(0, static_cast<int64_t>(size));
}

}  // namespace

Result<Container> serve_probe(const Container& request) {
  DGN_LET(const Request probe, parse<Request>(request.description));
  DGN_LET(const Library* const library, Library::open(probe.settings));
  const Location& location = library->location();
  return Container{Tree::Map{{"path", location.path}, {"source", location.source}, {"version", library->version()}}};
}

Result<Container> serve_validate(const Container& request) {
  DGN_LET(const Job job, start(request));
  std::vector<std::string> reasons;
  for (const GraphSpec& graph : job.request.graphs) {
    const Status status = GraphBuilder(*job.library, graph, request.constants).validate();
    reasons.push_back(status.ok() ? "" : status.error().message);
  }
  return Container{to_tree(reasons)};
}

Result<Container> serve_compile(const Container& request) {
  DGN_LET(const Job job, start(request));
  const abi::Functions& call = job.library->call();
  abi::Handle context = nullptr;
  DGN_TRY(check(call.create_context(job.library->backend(), job.device, nullptr, &context), "start compiling",
                ErrorCode::kUnavailable));
  CompileReply reply{job.library->version()};
  for (const GraphSpec& graph : job.request.graphs) {
    GraphBuilder builder(*job.library, graph, request.constants);
    DGN_TRY(builder.validate());
    DGN_TRY(builder.build(context, graph_name(reply.port_ids.size()), *job.soc));
    std::vector<uint32_t>& ids = reply.port_ids.emplace_back();
    for (const auto* ports : {&graph.inputs, &graph.outputs}) {
      for (const TensorIndex index : *ports) ids.push_back(builder.id(index));
    }
  }
  DGN_LET(const Bytes binary, save(call, context));
  return Container{to_tree(reply), {binary}};
}

}  // namespace dragonet::qnn
