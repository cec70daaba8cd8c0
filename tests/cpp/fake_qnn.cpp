// Stands in for a phone's libQnnHtp.so, libQnnGpu.so and libcdsprpc.so. Every graph copies its input to its output.
#include "fake_qnn.h"

#include <cstdlib>
#include <map>
#include <set>
#include <span>

#define EXPORTED extern "C" __attribute__((visibility("default")))

FakeQnn* fake_qnn() {
  static FakeQnn state;
  return &state;
}

namespace {

using namespace dragonet::qnn::abi;

constexpr std::string_view kBinary = "prepared";
std::map<int, std::byte*> buffers;  // By descriptor.
std::set<Handle> registered;
int contexts;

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
    return code;
  }
  phone().calls.push_back(text);
  return 0;
}

Code make(Handle* handle) {
  *handle = &contexts;
  return 0;
}

std::string describe(Settings settings) {
  std::string text;
  for (; settings != nullptr && *settings != nullptr; ++settings) {
    if ((*settings)->kind == Setting::kContextPriority) {
      text += " priority " + std::to_string((*settings)->number);
      continue;
    }
    const auto& own = *static_cast<const HtpContextSetting*>((*settings)->custom);
    text += own.kind == HtpContextSetting::kShareWeights
                ? " shared"
                : (own.first_in_group == nullptr ? " starts " : " joins ") + std::to_string(own.spill_bytes);
  }
  return text;
}

Code execute(Handle /*graph*/, const Tensor* inputs, uint32_t input_count, Tensor* outputs, uint32_t output_count,
             Handle /*profile*/, Handle /*signal*/) {
  // A registration's handle is the address that its descriptor and offset name.
  std::string given;
  for (const Tensor& input : std::span(inputs, input_count))
    given.append(static_cast<const char*>(input.data), input.bytes);
  for (const Tensor& output : std::span(outputs, output_count)) {
    given.resize(output.bytes);
    given.copy(static_cast<char*>(const_cast<void*>(output.data)), given.size());
  }
  if (input_count == 0 || output_count == 0) return 0;
  const auto kind = [](const Tensor* tensor) {
    return tensor->memory_kind == MemoryKind::kPlain ? " plain" : " shared";
  };
  return note("execute", kind(inputs), kind(outputs));
}

Code get_platform(Handle /*log*/, const Platform** platform) {
  static HtpChip chip;
  static const HardwareDevice kDevice{.chip = &chip};
  static const Platform kPlatform{.device_count = 1, .devices = &kDevice};
  chip = {.vtcm_megabytes = phone().vtcm_megabytes, .architecture = phone().architecture};
  *platform = &kPlatform;
  return 0;
}

Code get_power(const HtpPower** power) {
  static const HtpPower kPower{.create_voter = [](uint32_t, uint32_t, uint32_t* /*voter*/) { return Code{0}; },
                               .free_voter = [](uint32_t) { return note("free voter"); },
                               .vote =
                                   [](uint32_t, const HtpPowerVote* const* votes) {
                                     return votes[0]->kind == HtpPowerVote::kPolling
                                                ? note("poll ", votes[0]->voter)
                                                : note("vote ", votes[0]->core_corners[1]);
                                   }};
  *power = &kPower;
  return 0;
}

Code register_memory(Handle /*context*/, const Memory* memory, uint32_t /*count*/, Handle* handle) {
  note("register");
  *handle = buffers.at(memory->place->descriptor) + memory->place->offset;
  return phone().registers_memory && registered.insert(*handle).second ? 0 : 1000;
}

Functions npu_functions() {
  Functions call{};
  call.create_log = [](LogCallback, LogLevel, Handle* log) { return make(log); };
  call.set_log_level = [](Handle, LogLevel level) { return note("log level ", static_cast<int>(level)); };
  call.create_backend = [](Handle, Settings, Handle* backend) { return make(backend); };
  call.create_device = [](Handle, Settings, Handle* device) { return make(device); };
  call.build_id = [](const char** text) { return *text = phone().build_id, Code{0}; };
  call.register_package = [](Handle, const char* path, const char* provider, const char* processor) {
    return note("package ", path, " ", provider, " ", processor != nullptr ? processor : "any");
  };
  call.get_platform = get_platform;
  call.free_platform = [](Handle, const Platform*) { return Code{0}; };
  call.get_power = get_power;
  call.validate = [](Handle, Operator op) { return note("validate ", op.type); };
  call.create_context = [](Handle, Handle, Settings settings, Handle* context) {
    return make(context) + note("create context", describe(settings));
  };
  call.configure_context = [](Handle, Settings settings) { return note("configure", describe(settings)); };
  call.create_graph = [](Handle, const char*, Settings settings, Handle* graph) {
    return make(graph) +
           note("create graph for ", static_cast<const HtpGraphSetting*>(settings[0]->custom)->value, " MB");
  };
  call.create_tensor = [](Handle, Tensor*) { return Code{0}; };
  call.add_operator = [](Handle, Operator op) { return note("add ", op.type); };
  call.finalize = [](Handle, Handle, Handle) { return note("finalize"); };
  call.context_size = [](Handle, uint64_t* bytes) { return *bytes = kBinary.size(), Code{0}; };
  call.save_context = [](Handle, void* to, uint64_t, uint64_t*) {
    return kBinary.copy(static_cast<char*>(to), kBinary.size()), note("save");
  };
  call.load_context = [](Handle, Handle, Settings settings, const void* binary, uint64_t bytes, Handle* context,
                         Handle) {
    return make(context) + note("load ", std::string(static_cast<const char*>(binary), bytes), describe(settings));
  };
  call.find_graph = [](Handle, const char*, Handle* graph) { return make(graph); };
  call.free_context = [](Handle, Handle) { return note("free context"); };
  call.execute = execute;
  call.register_memory = register_memory;
  call.forget_memory = [](const Handle* handle, uint32_t) { return registered.erase(*handle), note("forget"); };
  return call;
}

// It has none of the NPU's own calls.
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
  static const Provider kNpu{kHtpBackend, "", {2}, {}, npu_functions()};
  static const Provider kGpu{kGpuBackend, "", {2}, {}, gpu_functions()};
  static const Provider* const kAll[] = {&kNpu, &kGpu};
  *providers = kAll;
  *count = 2;
  return 0;
}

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
