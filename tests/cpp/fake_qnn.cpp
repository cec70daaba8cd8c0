// Stands in for a phone's libQnnHtp.so, libQnnGpu.so, libcdsprpc.so and libOpenCL.so. Every graph copies its input to
// its output.
#include "fake_qnn.h"

#include <algorithm>
#include <cstdlib>
#include <deque>
#include <list>
#include <map>
#include <span>

#define EXPORTED extern "C" __attribute__((visibility("default")))

FakeQnn* fake_qnn() {
  static FakeQnn state;
  return &state;
}

namespace {

using namespace dragonet::qnn::abi;

constexpr std::string_view kBinary = "prepared";
std::map<int, std::byte*> buffers;  // Keyed by file descriptor.
struct Mapping {
  Handle context;
  std::byte* data;
};
std::list<Mapping> mappings;  // A registration's handle points to its mapping.
std::deque<int> contexts;     // A context's handle points to its number.
int anything;

FakePhone& phone() { return fake_qnn()->phone; }

Code note(const auto&... parts) {
  const std::scoped_lock lock(fake_qnn()->mutex);
  std::string text;
  const auto add = [&]<class T>(const T& part) {
    if constexpr (std::is_integral_v<T>) {
      text += std::to_string(part);
    } else {
      text += part;
    }
  };
  (add(parts), ...);
  for (auto& [start, codes] : phone().failures) {
    if (codes.empty() || !text.starts_with(start)) continue;
    const Code code = codes.front();
    codes.erase(codes.begin());
    if (code == FakePhone::kCrash) std::_Exit(1);
    return code;
  }
  phone().calls.push_back(text);
  return 0;
}

Code make(Handle* handle) {
  *handle = &anything;
  return 0;
}

Code make_context(Handle* context) {
  *context = &contexts.emplace_back(phone().contexts++);
  return 0;
}

Code detail(const auto&... parts) { return phone().notes_details ? note(parts...) : 0; }

std::string name_of(Handle context) {
  return phone().notes_details ? " #" + std::to_string(*static_cast<const int*>(context)) : "";
}

std::string describe(Settings settings) {
  std::string text;
  for (; settings != nullptr && *settings != nullptr; ++settings) {
    if ((*settings)->kind == Setting::kContextPriority) {
      text += " priority " + std::to_string((*settings)->number);
      continue;
    }
    const auto& own = *static_cast<const HtpContextSetting*>((*settings)->custom);
    if (own.kind == HtpContextSetting::kJoinGroup) {
      text += own.first_in_group == nullptr ? " starts" : " joins" + name_of(own.first_in_group);
      text += " " + std::to_string(own.spill_bytes);
    } else if (own.kind == HtpContextSetting::kShareWeights && own.enabled) {
      text += " shared";
    } else if (own.kind == HtpContextSetting::kLeaveRoomForPorts && own.enabled && phone().notes_details) {
      text += " with room";
    }
  }
  return text;
}

// A graph's handle is its context's.
Code execute(Handle graph, const Tensor* inputs, uint32_t input_count, Tensor* outputs, uint32_t output_count,
             Handle /*profile*/, Handle /*signal*/) {
  const auto address = [&](const Tensor& tensor) -> void* {
    if (tensor.memory_kind == MemoryKind::kPlain) return const_cast<void*>(tensor.data);
    const auto found = std::ranges::find(mappings, tensor.data, [](const Mapping& own) -> const void* { return &own; });
    return found != mappings.end() && found->context == graph ? found->data : nullptr;
  };
  constexpr Code kBadHandle = 8003, kInvalidArgument = 6000;
  if (inputs != nullptr && input_count == 0) return kInvalidArgument;
  std::string given;
  for (const Tensor& input : std::span(inputs, input_count)) {
    if (address(input) == nullptr) return kBadHandle;
    given.append(static_cast<const char*>(address(input)), input.bytes);
  }
  for (const Tensor& output : std::span(outputs, output_count)) {
    if (address(output) == nullptr) return kBadHandle;
    given.resize(output.bytes);
    if (phone().miscomputes) given.back() = static_cast<char>(given.back() ^ 0x80);
    given.copy(static_cast<char*>(address(output)), given.size());
  }
  if (input_count == 0 || output_count == 0) return 0;
  const auto kind = [](const Tensor* tensor) {
    return tensor->memory_kind == MemoryKind::kPlain ? " plain" : " shared";
  };
  return note("execute", name_of(graph), kind(inputs), kind(outputs));
}

Code get_platform(Handle /*log*/, const Platform** platform) {
  static HtpChip chip;
  static HardwareDevice device;
  static const Platform kPlatform{.device_count = 1, .devices = &device};
  chip = {.vtcm_megabytes = phone().vtcm_megabytes, .soc = phone().soc_id, .architecture = phone().architecture};
  device = {.core_count = phone().cores, .chip = &chip};
  *platform = &kPlatform;
  return 0;
}

Code get_power(const HtpPower** power) {
  static const HtpPower kPower{.create_voter = [](uint32_t, uint32_t, uint32_t* /*voter*/) { return Code{0}; },
                               .free_voter = [](uint32_t) { return note("free voter"); },
                               .vote =
                                   [](uint32_t, const HtpPowerVote* const* votes) {
                                     if (votes[0]->kind == HtpPowerVote::kCallLatency)
                                       return note("latency ", votes[0]->voter);
                                     return votes[0]->kind == HtpPowerVote::kPolling
                                                ? note("poll ", votes[0]->voter)
                                                : note("vote ", votes[0]->core_corners[1]);
                                   }};
  *power = &kPower;
  return 0;
}

Code register_memory(Handle context, const Memory* memory, uint32_t /*count*/, Handle* handle) {
  const Memory::Place& place = *memory->place;
  note(
      "register", name_of(context),
      phone().notes_details ? " at " + std::to_string(place.offset) + " of " + std::to_string(place.buffer_bytes) : "");
  std::byte* const data = buffers.at(place.descriptor) + place.offset;
  const auto is_same = [&](const Mapping& own) { return own.context == context && own.data == data; };
  if (!phone().registers_memory || std::ranges::any_of(mappings, is_same)) return 1000;
  *handle = &mappings.emplace_back(Mapping{context, data});
  return 0;
}

Code forget_memory(const Handle* handle, uint32_t /*count*/) {
  mappings.remove_if([&](const Mapping& own) { return &own == *handle; });
  return note("forget");
}

Code create_tensor(Handle /*graph*/, Tensor* tensor) {
  return detail(tensor->memory_kind == MemoryKind::kRegistered && tensor->data == nullptr ? "handle " : "plain ",
                tensor->name);
}

Functions npu_functions() {
  Functions call{};
  call.create_log = [](LogCallback, LogLevel, Handle* log) { return make(log); };
  call.set_log_level = [](Handle, LogLevel level) { return note("log level ", static_cast<int>(level)); };
  call.create_backend = [](Handle, Settings, Handle* backend) { return make(backend); };
  call.create_device = [](Handle, Settings, Handle* device) {
    return make(device) + (phone().failures.contains("device") ? note("device") : 0);
  };
  call.build_id = [](const char** text) { return *text = phone().build_id, Code{0}; };
  call.register_package = [](Handle, const char* path, const char* provider, const char* processor) {
    return note("package ", path, " ", provider, " ", processor != nullptr ? processor : "any");
  };
  call.get_platform = get_platform;
  call.free_platform = [](Handle, const Platform*) { return Code{0}; };
  call.get_power = get_power;
  call.validate = [](Handle, Operator op) { return note("validate ", op.type); };
  call.create_context = [](Handle, Handle, Settings settings, Handle* context) {
    return make_context(context) + note("create context", describe(settings));
  };
  call.configure_context = [](Handle, Settings settings) { return note("configure", describe(settings)); };
  call.create_graph = [](Handle context, const char*, Settings settings, Handle* graph) {
    *graph = context;
    return note("create graph for ", static_cast<const HtpGraphSetting*>(settings[0]->custom)->value, " MB");
  };
  call.create_tensor = create_tensor;
  call.add_operator = [](Handle, Operator op) { return note("add ", op.type); };
  call.finalize = [](Handle, Handle, Handle) { return note("finalize"); };
  call.context_size = [](Handle, uint64_t* bytes) { return *bytes = kBinary.size(), Code{0}; };
  call.save_context = [](Handle, void* to, uint64_t, uint64_t*) {
    return kBinary.copy(static_cast<char*>(to), kBinary.size()), note("save");
  };
  call.load_context = [](Handle, Handle, Settings settings, const void* binary, uint64_t bytes, Handle* context,
                         Handle) {
    phone().last_binary = binary;
    return make_context(context) +
           note("load ", std::string(static_cast<const char*>(binary), bytes), describe(settings));
  };
  call.find_graph = [](Handle context, const char* name, Handle* graph) {
    return *graph = context, detail("find ", name, name_of(context));
  };
  call.free_context = [](Handle context, Handle) { return note("free context", name_of(context)); };
  call.create_profile = [](Handle, ProfileLevel, Handle*) { return Code{1000}; };
  call.execute = execute;
  call.register_memory = register_memory;
  call.forget_memory = forget_memory;
  return call;
}

// The GPU's library lacks the calls that are specific to the NPU.
Functions gpu_functions() {
  Functions call = npu_functions();
  call.create_device = nullptr;
  call.get_platform = nullptr;
  call.get_power = nullptr;
  call.register_memory = nullptr;
  call.has_capability = [](uint32_t) { return Code{0}; };
  call.create_graph = [](Handle, const char*, Settings settings, Handle* graph) {
    return make(graph) + note("create graph in precision ",
                              static_cast<int>(static_cast<const GpuGraphSetting*>(settings[0]->custom)->precision));
  };
  return call;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
EXPORTED Code QnnInterface_getProviders(const Provider* const** providers, uint32_t* count) {
  static Provider npu{kHtpBackend, "", {}, {}, npu_functions()};
  npu.core.major = phone().core_interface;
  npu.own.major = phone().htp_interface;
  static const Provider kGpu{kGpuBackend, "", {2}, {}, gpu_functions()};
  static const Provider* const kAll[] = {&npu, &kGpu};
  *providers = kAll;
  *count = 2;
  return 0;
}

// NOLINTBEGIN(readability-identifier-naming)
EXPORTED int32_t clGetPlatformIDs(uint32_t /*count*/, Handle* platform, uint32_t* /*found*/) {
  return static_cast<int32_t>(make(platform));
}

EXPORTED int32_t clGetDeviceIDs(Handle /*platform*/, uint64_t /*type*/, uint32_t /*count*/, Handle* device,
                                uint32_t* /*found*/) {
  return static_cast<int32_t>(make(device));
}

EXPORTED int32_t clGetDeviceInfo(Handle /*device*/, uint32_t /*key*/, size_t room, void* text, size_t* /*size*/) {
  std::string_view(phone().gpu_driver).copy(static_cast<char*>(text), room);
  return 0;
}
// NOLINTEND(readability-identifier-naming)

EXPORTED void* rpcmem_alloc(int /*heap*/, uint32_t /*flags*/, int bytes) {
  return phone().has_rpcmem ? std::aligned_alloc(4096, (bytes + 4095UL) / 4096 * 4096) : nullptr;
}

EXPORTED void rpcmem_free(void* memory) {
  note("free memory");
  std::free(memory);
}

EXPORTED int rpcmem_to_fd(void* memory) {
  return buffers.emplace(static_cast<int>(buffers.size()), static_cast<std::byte*>(memory)).first->first;
}
