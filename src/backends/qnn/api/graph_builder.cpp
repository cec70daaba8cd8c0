#include "backends/qnn/api/graph_builder.h"

#include <bit>

#include "backends/qnn/api/errors.h"
#include "base/half.h"

namespace dragonet::qnn {
namespace {

abi::Scalar to_scalar(const Parameter& parameter) {
  const auto real = static_cast<float>(parameter.value);
  if (parameter.element == Element::kFloat32) return {abi::Element::kFloat32, std::bit_cast<uint32_t>(real)};
  if (parameter.element == Element::kFloat16) return {abi::Element::kFloat16, to_half(real)};
  return {to_abi(parameter.element), static_cast<uint32_t>(static_cast<int64_t>(parameter.value))};
}

}  // namespace

GraphBuilder::GraphBuilder(const Library& library, const GraphSpec& spec, std::span<const Bytes> constants)
    : library_(library), spec_(spec), names_(spec.tensors.size()), sizes_(spec.tensors.size()) {
  for (TensorIndex i = 0; i < std::ssize(spec.tensors); ++i) {
    const TensorSpec& source = spec.tensors[i];
    names_[i] = tensor_name(i);
    std::ranges::copy(source.shape, sizes_[i].begin());
    abi::Tensor& tensor = tensors_.emplace_back();
    tensor.name = names_[i].c_str();
    tensor.element = to_abi(source.element);
    if (source.tiled) tensor.format = abi::Format::kWeightTiles;
    tensor.rank = source.shape.size();
    tensor.sizes = sizes_[i].data();
    tensor.quantization = source.channels.scales < 0 ? to_abi(source.encoding) : describe(source, constants);
    if (source.constant < 0) continue;
    tensor.role = abi::Role::kConstant;
    tensor.data = constants[source.constant].data();
    tensor.bytes = static_cast<uint32_t>(source.bytes());
  }
  for (const TensorIndex index : spec.inputs) tensors_[index].role = abi::Role::kInput;
  for (const TensorIndex index : spec.outputs) tensors_[index].role = abi::Role::kOutput;
}

abi::Quantization GraphBuilder::describe(const TensorSpec& tensor, std::span<const Bytes> constants) {
  using Quantization = abi::Quantization;
  const ChannelScales& given = tensor.channels;
  const auto count = static_cast<uint32_t>(tensor.shape[given.axis]);
  const auto* scales = reinterpret_cast<const float*>(constants[given.scales].data());
  Channels& own = channels_.emplace_front();
  if (given.bits == 4 && given.multipliers < 0) {
    own.offsets.resize(count);  // Null would mean zeros too, but the library crashes on it.
    return {.definition = Quantization::kDefined,
            .kind = Quantization::kNarrowChannels,
            .narrow_channels = {4, given.axis, count, scales, own.offsets.data()}};
  }
  for (const float scale : std::span(scales, count)) own.scales_and_offsets.push_back({scale, 0});
  if (given.multipliers < 0)
    return {.definition = Quantization::kDefined,
            .kind = Quantization::kChannels,
            .channels = {given.axis, count, own.scales_and_offsets.data()}};
  const Bytes& multipliers = constants[given.multipliers];
  own.blocks = {.axis = given.axis,
                .scales_and_offsets = own.scales_and_offsets.data(),
                .blocks = static_cast<uint32_t>(multipliers.size() / count),
                .multiplier_bits = 4,
                .multipliers = reinterpret_cast<const uint8_t*>(multipliers.data())};
  return {.definition = Quantization::kDefined, .kind = Quantization::kBlocks, .blocks = &own.blocks};
}

Status GraphBuilder::for_each_operator(auto visit) const {
  for (size_t i = 0; i < spec_.operators.size(); ++i) {
    const OperatorSpec& op = spec_.operators[i];
    std::vector<abi::Tensor> inputs;
    std::vector<abi::Tensor> outputs;
    std::vector<abi::Parameter> parameters;
    for (const TensorIndex index : op.inputs) inputs.push_back(tensors_[index]);
    for (const TensorIndex index : op.outputs) outputs.push_back(tensors_[index]);
    for (const Parameter& parameter : op.parameters) {
      const char* name = parameter.name.c_str();
      parameters.push_back(parameter.tensor < 0
                               ? abi::Parameter{.is_tensor = 0, .name = name, .scalar = to_scalar(parameter)}
                               : abi::Parameter{.is_tensor = 1, .name = name, .tensor = tensors_[parameter.tensor]});
    }
    const std::string name = operator_name(op, i);
    DGN_TRY(visit(abi::Operator{.name = name.c_str(),
                                .package = op.package.empty() ? abi::Operator().package : op.package.c_str(),
                                .type = op.type.c_str(),
                                .parameter_count = static_cast<uint32_t>(parameters.size()),
                                .parameters = parameters.data(),
                                .input_count = static_cast<uint32_t>(inputs.size()),
                                .inputs = inputs.data(),
                                .output_count = static_cast<uint32_t>(outputs.size()),
                                .outputs = outputs.data()}));
  }
  return {};
}

Status GraphBuilder::validate() const {
  return for_each_operator([&](const abi::Operator& op) -> Status {
    const abi::Code code = library_.call().validate(library_.backend(), op);
    if (code == 0) return {};
    return fail(ErrorCode::kBackend, "Qualcomm's library refused it as ", op.type, ": ", explain(code));
  });
}

Result<abi::Handle> GraphBuilder::build(abi::Handle context, const std::string& name, const Hardware& hardware,
                                        abi::Handle profile) {
  using Htp = abi::HtpGraphSetting;
  const Htp vtcm{Htp::kVtcmMegabytes, hardware.vtcm_megabytes};
  const Htp optimization{Htp::kOptimization, Htp::kOptimizationLevel, static_cast<float>(spec_.optimization)};
  const abi::HtpNamedSetting schedule{.name = "P",
                                      .value = {abi::Element::kInt32, static_cast<uint32_t>(spec_.schedule)}};
  const abi::GpuGraphSetting gpu{static_cast<abi::GpuGraphSetting::Precision>(hardware.precision)};
  SettingList settings;
  if (library_.processor() == Processor::kGpu) settings.add({.custom = &gpu});
  if (library_.processor() == Processor::kNpu) {
    settings.add({.custom = &vtcm});
    settings.add({.custom = &optimization});
    if (spec_.schedule != 0) settings.add({.custom = &schedule});
    // Declaring inputs and outputs as registered memory stops the library from reserving its own buffer for each, even
    // for a whole cache. It still accepts plain memory.
    for (abi::Tensor& tensor : tensors_) {
      if (tensor.role <= abi::Role::kOutput) tensor.memory_kind = abi::MemoryKind::kRegistered;
    }
  }

  const abi::Functions& call = library_.call();
  abi::Handle graph = nullptr;
  DGN_TRY(check(call.create_graph(context, name.c_str(), settings.get(), &graph), "start a graph"));
  for (abi::Tensor& tensor : tensors_) DGN_TRY(check(call.create_tensor(graph, &tensor), "make a tensor"));
  DGN_TRY(for_each_operator(
      [&](const abi::Operator& op) { return check(call.add_operator(graph, op), cat("add ", op.type)); }));
  DGN_TRY(check(call.finalize(graph, profile, nullptr), "compile it"));
  return graph;
}

std::vector<uint32_t> GraphBuilder::port_ids() const {
  std::vector<uint32_t> ids;
  for (const auto* ports : {&spec_.inputs, &spec_.outputs}) {
    for (const TensorIndex index : *ports) ids.push_back(tensors_[index].id);
  }
  return ids;
}

Result<abi::Handle> create_context(const Library& library, abi::Handle device, bool share_weights,
                                   SettingList settings) {
  abi::HtpContextSetting sharing{abi::HtpContextSetting::kShareWeights};
  sharing.enabled = true;
  if (share_weights) settings.add({.custom = &sharing});
  abi::Handle context = nullptr;
  DGN_TRY(check(library.call().create_context(library.backend(), device, settings.get(), &context), "start compiling",
                ErrorCode::kUnavailable));
  return context;
}

Result<Bytes> save_context(const Library& library, abi::Handle context) {
  uint64_t size = 0;
  DGN_TRY(check(library.call().context_size(context, &size), "save the compiled code"));
  DGN_LET(const Buffer buffer, Buffer::allocate(static_cast<int64_t>(size)));
  DGN_TRY(check(library.call().save_context(context, buffer.data(), size, &size), "save the compiled code"));
  return buffer.bytes().slice(0, static_cast<int64_t>(size));
}

}  // namespace dragonet::qnn
