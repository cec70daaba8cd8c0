#include "backends/qnn/run/htp_backend.h"

#include <deque>

#include "backends/qnn/api/library.h"
#include "backends/qnn/run/narrowing.h"
#include "backends/qnn/run/power.h"
#include "backends/qnn/run/schema.h"
#include "base/record.h"

namespace dragonet::qnn {
namespace {

struct BoundPort {
  std::string name;
  std::array<uint32_t, kMaxRank> sizes{};
  abi::Tensor tensor;  // Without its data.
  bool saturate = false;
  Encoding encoding;
  int64_t staging_at = -1;  // In the workspace, unless the NPU takes the caller's memory as it is.
};

// The workspace holds the tensors' descriptions, then their converted data.
struct LoadedGraph {
  abi::Handle handle = nullptr;
  std::deque<BoundPort> ports;  // Inputs, outputs, then one for each failure.
  std::vector<std::string> failures;
};

Status bind(const Port& port, abi::Role role, LoadedGraph& graph, int64_t& workspace_bytes) {
  const TensorType own{dtype_of(port.element), port.shape};
  DGN_TRY(port.type.validate());
  DGN_TRY(own.validate());
  if (port.encoding) DGN_TRY(port.encoding.validate());
  const Element expected = is_float(port.type.dtype) ? element_for(port.encoding) : element_for(port.type.dtype);
  const int64_t bytes = own.elements() * size_of(port.element);
  DGN_REQUIRE(port.element == expected && (is_real(expected) || !port.encoding) &&
                  own.elements() == port.type.elements() && bytes > 0 && bytes <= UINT32_MAX,
              "the NPU's ", own, " cannot stand for ", port.type);
  BoundPort& bound = graph.ports.emplace_back(
      BoundPort{.name = tensor_name(port.index), .saturate = port.saturate, .encoding = port.encoding});
  std::ranges::copy(port.shape, bound.sizes.begin());
  bound.tensor = {.id = port.id,
                  .name = bound.name.c_str(),
                  .role = role,
                  .element = to_abi(port.element),
                  .quantization = to_abi(port.encoding),
                  .rank = static_cast<uint32_t>(port.shape.size()),
                  .sizes = bound.sizes.data(),
                  .bytes = static_cast<uint32_t>(bytes)};
  if (own.dtype != port.type.dtype || port.saturate || port.encoding) {
    bound.staging_at = round_up(workspace_bytes, kAlignment);
    workspace_bytes = bound.staging_at + bytes;
  }
  return {};
}

class LoadedHtp final : public LoadedBackend {
 public:
  explicit LoadedHtp(Library& library) : library_(library) {}
  LoadedHtp(const LoadedHtp&) = delete;
  LoadedHtp& operator=(const LoadedHtp&) = delete;
  ~LoadedHtp() override {
    const auto lock = library_.lock();
    power_.withdraw();
    if (context_ != nullptr) library_.call().free_context(context_, nullptr);
  }

  Status open(const BackendData& data, const Soc& soc, const Bytes& binary) {
    const auto lock = library_.lock();
    DGN_LET(const abi::Handle device, library_.device(soc));
    abi::Handle context = nullptr;
    DGN_TRY(check(library_.call().load_context(library_.backend(), device, nullptr, binary.data(), binary.size(),
                                               &context, nullptr),
                  cat("load NPU code from QNN ", data.qnn_version, " into QNN ", library_.version())));
    context_ = context;
    for (const GraphData& graph : data.graphs) DGN_TRY(add(graph));
    return {};
  }

  std::span<const PartitionInfo> partitions() const override { return infos_; }

  Status run(int partition, Views inputs, Views outputs, std::byte* workspace,
             const RunOptions& options) const override {
    return Profile::timed(
        options.profile, [&] { return execute(partition, inputs, outputs, workspace, options); },
        [&] {
          return Profile::Event{.op = cat("NPU partition ", partition), .backend = std::string(kHtpBackend.name)};
        });
  }

 private:
  Status execute(int partition, Views inputs, Views outputs, std::byte* workspace, const RunOptions& options) const {
    const LoadedGraph& graph = graphs_[partition];
    auto* tensors = reinterpret_cast<abi::Tensor*>(workspace);
    for (size_t i = 0; i < graph.ports.size(); ++i) {
      const BoundPort& port = graph.ports[i];
      tensors[i] = port.tensor;
      if (port.staging_at < 0) {
        tensors[i].data = (i < inputs.size() ? inputs[i] : outputs[i - inputs.size()]).data;
        continue;
      }
      tensors[i].data = workspace + port.staging_at;
      if (i >= inputs.size()) continue;
      if (port.encoding) {
        encode(inputs[i], port.encoding, workspace + port.staging_at);
      } else {
        narrow(inputs[i], workspace + port.staging_at, port.saturate);
      }
    }
    {
      const auto lock = library_.lock();
      DGN_TRY(power_.request(library_, options.performance));
      DGN_TRY(check(library_.call().execute(graph.handle, tensors, inputs.size(), tensors + inputs.size(),
                                            graph.ports.size() - inputs.size(), nullptr, nullptr),
                    "run the program"));
    }
    for (size_t i = 0; i < graph.failures.size(); ++i) {
      std::byte* const raised = workspace + graph.ports[inputs.size() + outputs.size() + i].staging_at;
      DGN_REQUIRE((TensorView{{DType::kFloat16}, raised}.get(0) == 0), graph.failures[i]);
    }
    for (size_t i = 0; i < outputs.size(); ++i) {
      const BoundPort& port = graph.ports[inputs.size() + i];
      if (port.encoding) {
        decode(workspace + port.staging_at, port.encoding, outputs[i]);
      } else if (port.staging_at >= 0) {
        convert({{dtype_of(element_for(outputs[i].type.dtype)), outputs[i].shape()}, workspace + port.staging_at},
                outputs[i]);
      }
    }
    return {};
  }

  Status add(const GraphData& data) {
    const std::string name = graph_name(graphs_.size());
    LoadedGraph& graph = graphs_.emplace_back();
    DGN_TRY(check(library_.call().find_graph(context_, name.c_str(), &graph.handle), "find a graph"));
    PartitionInfo& info = infos_.emplace_back();
    info.workspace_bytes = static_cast<int64_t>((data.inputs.size() + data.outputs.size()) * sizeof(abi::Tensor));
    for (const Port& port : data.inputs) {
      DGN_TRY(bind(port, abi::Role::kInput, graph, info.workspace_bytes));
      info.inputs.push_back(port.type);
    }
    for (const Port& port : data.outputs) {
      DGN_TRY(bind(port, abi::Role::kOutput, graph, info.workspace_bytes));
      info.outputs.push_back(port.type);
    }
    for (size_t i = 0; i < data.failures.size(); ++i) {
      DGN_REQUIRE(!info.outputs.empty() && info.outputs.back() == TensorType(), "a failure has no output of its own");
      info.outputs.pop_back();
    }
    graph.failures = data.failures;
    return {};
  }

  Library& library_;
  abi::Handle context_ = nullptr;
  std::deque<LoadedGraph> graphs_;
  std::vector<PartitionInfo> infos_;
  mutable PowerVoter power_;  // Guarded by the library's lock.
};

Result<std::unique_ptr<LoadedBackend>> load(const Tree& tree, std::span<const Bytes> constants,
                                            const BackendSettings& settings) {
  DGN_LET(const BackendData data, parse<BackendData>(tree));
  const Soc* soc = find_soc(data.soc);
  if (soc == nullptr) return fail(ErrorCode::kUnsupported, "the SoC '", data.soc, "' is unknown");
  DGN_LET(const Bytes binary, constant_at(constants, data.context));
  DGN_LET(Library* const library, Library::open(settings));
  auto backend = std::make_unique<LoadedHtp>(*library);
  DGN_TRY(backend->open(data, *soc, binary));
  return backend;
}

}  // namespace

constinit const Backend kHtpBackend = {"htp", kEmulated, load};

}  // namespace dragonet::qnn
