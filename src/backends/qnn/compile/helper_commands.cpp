#include "backends/qnn/compile/helper_commands.h"

#include <unistd.h>

#include <charconv>

#include "backends/qnn/api/events.h"
#include "backends/qnn/api/graph_builder.h"
#include "backends/qnn/compile/system_library.h"
#include "base/file.h"
#include "base/record.h"

namespace dragonet::qnn {
namespace {

// The library reports a graph's memory traffic only in its log.
Cost logged_cost;

void read_cost(std::string_view line) {
  const auto number_after = [&](std::string_view key) {
    int64_t number = 0;
    if (const size_t at = line.find(key); at != std::string_view::npos)
      std::from_chars(line.data() + at + key.size(), line.data() + line.size(), number);
    return number;
  };
  logged_cost.ddr_bytes += number_after("read_total_bytes=") + number_after("write_total_bytes=");
  logged_cost.spill_bytes += number_after("spill_bytes=");
}

// Checks that the saved context has every graph with its ports. Only a device can load a context with shared weights,
// so this is the compiler's only check of one.
Status expect_graphs(const BinaryFacts& facts, std::span<const std::string> names, const CompileReply& reply) {
  for (size_t i = 0; i < names.size(); ++i) {
    std::vector<uint32_t> ids;
    for (const abi::BinaryGraph& graph : facts.graphs) {
      if (graph.name != names[i]) continue;
      for (const abi::Tensor& input : std::span(graph.inputs, graph.input_count)) ids.push_back(input.id);
      for (const abi::Tensor& output : std::span(graph.outputs, graph.output_count)) ids.push_back(output.id);
    }
    if (!std::ranges::is_permutation(ids, reply.port_ids[i]))
      return fail(ErrorCode::kBackend, "Qualcomm's library saved the graph ", names[i],
                  " with other inputs or outputs");
  }
  return {};
}

}  // namespace

Result<Job> start_job(const Container& message) {
  DGN_LET(Request request, parse<Request>(message.description));
  const Soc* soc = find_soc(request.soc);
  DGN_REQUIRE(soc != nullptr, "the SoC '", request.soc, "' is unknown");
  DGN_LET(Library* const library, Library::open(Processor::kNpu, request.settings));
  if (!kEmulated) {
    DGN_LET(const Npu npu, library->real_npu(detect_soc("")));
    if (const std::string why = npu.mismatch(*soc); !why.empty())
      return fail(ErrorCode::kUnavailable, why, "; only an x86-64 machine compiles for every SoC");
  }
  DGN_LET(const abi::Handle device, library->device(kEmulated ? soc : nullptr));
  return Job{std::move(request), library, device};
}

double compile_timeout_seconds(std::span<const GraphSpec> graphs) {
  double seconds = 600;
  for (const GraphSpec& graph : graphs) seconds += 2 * static_cast<double>(graph.operators.size());
  return seconds;
}

Result<Container> serve_probe(const Container& request) {
  DGN_LET(const Request probe, parse<Request>(request.description));
  DGN_LET(const Library* const library, Library::open(Processor::kNpu, probe.settings));
  const Location& location = library->location();
  return Container{Tree::Map{{"path", location.path}, {"source", location.source}, {"version", library->version()}}};
}

Result<Container> serve_validate(const Container& request) {
  DGN_LET(const Job job, start_job(request));
  std::vector<std::string> reasons;
  for (const GraphSpec& graph : job.request.graphs) {
    const Status status = GraphBuilder(*job.library, graph, request.constants).validate();
    reasons.push_back(status.ok() ? "" : status.error().message());
  }
  return Container{to_tree(reasons)};
}

Result<Container> serve_compile(const Container& request) {
  DGN_LET(const Job job, start_job(request));
  Library& library = *job.library;
  DGN_LET(const abi::Handle context, create_context(library, job.device, job.request.shares_weights));
  library.listen(read_cost);
  CompileReply reply{library.version()};
  for (size_t i = 0; i < job.request.graphs.size(); ++i) {
    GraphBuilder builder(library, job.request.graphs[i], request.constants);
    if (job.request.validates) DGN_TRY(builder.validate());
    const EventLog log(library, abi::ProfileLevel::kTotals);
    logged_cost = {};
    DGN_TRY(builder.build(context, job.request.names[i], {job.request.vtcm_megabytes}, log.handle()));
    for (const abi::Event& event : log.find(abi::Event::kEstimatedCycles))
      logged_cost.cycles = static_cast<int64_t>(event.value);
    reply.port_ids.push_back(builder.port_ids());
    reply.costs.push_back(logged_cost);
  }
  DGN_LET(const Bytes binary, save_context(library, context));
  // A lone context without shared weights does not need libQnnSystem.so.
  const Result<BinaryFacts> facts = read_binary(binary, job.request.settings);
  if (!facts.ok() && (job.request.is_shard || job.request.shares_weights)) return facts.error();
  if (facts.ok()) {
    DGN_TRY(expect_graphs(*facts, job.request.names, reply));
    reply.spill_buffer_bytes = facts->spill_bytes;
  }
  return Container{to_tree(reply), {binary}};
}

// Qualcomm does not publish the layout of this library's settings. Without settings, it writes into the working
// directory.
Result<Container> serve_dlc(const Container& request) {
  DGN_LET(const Request job, parse<Request>(request.description));
  DGN_LET(const Library* const library, Library::open(Processor::kDlc, job.settings));
  if (chdir(job.folder.c_str()) != 0) return system_error(cat("cannot write to ", job.folder));
  for (size_t i = 0; i < job.graphs.size(); ++i) {
    DGN_LET(const abi::Handle context, create_context(*library, nullptr, false));
    DGN_TRY(GraphBuilder(*library, job.graphs[i], request.constants).build(context, job.names[i], {}));
  }
  return Container();
}

}  // namespace dragonet::qnn
