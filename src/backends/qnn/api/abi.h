// The binary interface of Qualcomm's QNN libraries, as far as Dragonet uses it, in Dragonet's own names.
// tests/cpp/qnn_layout_check.cpp compares these layouts with an SDK's headers, if an SDK is installed.
#pragma once

#include <array>
#include <cstdarg>
#include <cstddef>
#include <cstdint>

namespace dragonet::qnn::abi {

using Code = uint64_t;  // 0 is success; otherwise the low 16 bits name the error.
using Handle = void*;

inline constexpr uint32_t kUndefined = 0x7fffffff;

enum class Element : uint32_t {
  kInt32 = 0x032,
  kUInt32 = 0x132,
  kFloat16 = 0x216,
  kFloat32 = 0x232,
  kSigned8 = 0x308,
  kSigned32 = 0x332,
  kFixed8 = 0x408,
  kFixed16 = 0x416,
  kBool = 0x508
};
enum class Role : uint32_t { kInput = 0, kOutput = 1, kInternal = 3, kConstant = 4 };
enum class MemoryKind : uint32_t { kPlain = 0, kRegistered = 1 };

// real = (quantized + offset) * scale
struct ScaleOffset {
  float scale;
  int32_t offset;
};

struct PerChannel {
  int32_t axis;
  uint32_t count;
  const ScaleOffset* scales_and_offsets;
};

// Per-channel quantization of values that have fewer bits than their storage type.
struct NarrowPerChannel {
  uint32_t bits;
  int32_t axis;
  uint32_t count;
  const float* scales;
  const int32_t* offsets;
};

// Block quantization: each block of a channel multiplies that channel's scale by a small integer.
struct PerBlock {
  int32_t axis;
  const ScaleOffset* scales_and_offsets;
  uint32_t blocks, multiplier_bits;
  uint32_t storage = 0;  // A byte for each multiplier.
  const uint8_t* multipliers;
};

struct Quantization {
  enum Kind : uint32_t { kTensor = 0, kChannels = 1, kNarrowChannels = 3, kBlocks = 5, kNone = kUndefined };
  static constexpr uint32_t kDefined = 1;

  uint32_t definition = kUndefined;
  Kind kind = kNone;
  union {
    std::array<uint64_t, 4> nothing{};
    ScaleOffset tensor;
    PerChannel channels;
    NarrowPerChannel narrow_channels;
    const PerBlock* blocks;
  };
};

// kWeightTiles is the matrix unit's layout for weights. It needs 8-bit values with a zero point of 128.
enum class Format : uint32_t { kDense = 0, kWeightTiles = 8 };

struct Tensor {
  uint32_t version = 2;
  alignas(8) uint32_t id = 0;  // Given by the library when the tensor is created.
  const char* name = nullptr;
  Role role = Role::kInternal;
  Format format = Format::kDense;
  Element element = Element::kFloat16;
  Quantization quantization;
  uint32_t rank = 0;
  const uint32_t* sizes = nullptr;
  MemoryKind memory_kind = MemoryKind::kPlain;
  const void* data = nullptr;  // For registered memory, this is the handle.
  uint32_t bytes = 0;
  const uint8_t* dynamic_axes = nullptr;
  uint32_t sparse_layout = kUndefined;  // Zero would mean sparse.
  std::array<uint32_t, 2> sparse_sizes{};
  uint8_t produced = 0;
};

struct Scalar {
  Element element = Element::kUInt32;
  uint64_t bits = 0;
};

struct Parameter {
  uint32_t is_tensor;
  const char* name;
  union {
    Scalar scalar;
    Tensor tensor;
  };
};

struct Operator {
  uint32_t version = 1;
  const char* name = nullptr;
  const char* package = "qti.aisw";
  const char* type = nullptr;
  uint32_t parameter_count = 0;
  const Parameter* parameters = nullptr;
  uint32_t input_count = 0;
  const Tensor* inputs = nullptr;
  uint32_t output_count = 0;
  const Tensor* outputs = nullptr;
};

// An entry of the null-terminated lists that configure a device, a context or a graph. Kind 0 points to the backend's
// own struct.
struct Setting {
  static constexpr uint32_t kContextPriority = 1;

  uint32_t kind = 0;
  union {
    const void* custom = nullptr;
    uint32_t number;
  };
};
using Settings = const Setting* const*;

struct HtpSocSetting {
  uint32_t kind = 0;
  // The value moved from byte 4 to byte 8 after QNN 2.37. A library reads one and ignores the other.
  uint32_t soc_before = 0, soc = 0;
  std::array<uint32_t, 13> spare{};
};

struct HtpGraphSetting {
  enum Kind : uint32_t { kOptimization = 1, kVtcmMegabytes = 3 };
  static constexpr uint32_t kOptimizationLevel = 3;

  Kind kind;
  alignas(8) uint32_t value = 0;
  float amount = 0;
  std::array<uint32_t, 12> spare{};
};

// A graph setting that is identified by a name.
struct HtpNamedSetting {
  uint32_t kind = 7;
  const char* name = nullptr;
  Scalar value;
  std::array<uint32_t, 8> spare{};
};

struct HtpContextSetting {
  enum Kind : uint32_t { kShareWeights = 1, kJoinGroup = 2, kLeaveRoomForPorts = 6 };

  Kind kind;
  union {
    Handle first_in_group = nullptr;  // Null starts a group, whose contexts have one spill buffer.
    bool enabled;
  };
  uint64_t spill_bytes = 0;
  std::array<uint32_t, 10> spare{};
};

// Qualcomm's open-source client shows these values, and shows that zeros in the other fields leave every optimisation
// on. That the precision is the first field is inferred from that client.
struct GpuGraphSetting {
  enum Precision : uint32_t { kFloat32 = 0, kFloat16 = 1, kHybrid = 2 };

  Precision precision = kFloat32;
  std::array<uint32_t, 15> spare{};
};

// A tensor that lies in memory which the NPU can map.
struct Memory {
  struct Place {
    uint32_t kind = 1;  // A part of a buffer.
    uint64_t buffer_bytes = 0;
    int32_t descriptor = -1;
    uint64_t offset = 0;
  };

  uint32_t rank = 0;
  const uint32_t* sizes = nullptr;
  const char* layout = nullptr;
  Element element = Element::kFloat16;
  uint32_t kind = 2;  // A backend-specific kind of memory.
  const Place* place = nullptr;
  const void* spare = nullptr;
};

struct HtpChip {
  uint32_t kind;
  uint64_t vtcm_megabytes;
  uint32_t soc;
  bool signed_domains, compression;
  uint32_t architecture;
};

struct HardwareDevice {
  uint32_t version;
  alignas(8) uint32_t id;
  uint32_t kind, core_count;
  const void* cores;
  const HtpChip* chip;
};

struct Platform {
  uint32_t version;
  alignas(8) uint32_t device_count;
  const HardwareDevice* devices;
};

// A vote on the NPU's clocks. Each `set_` field says whether the values after it count.
struct HtpPowerVote {
  enum Kind : uint32_t { kClocks = 1, kCallLatency = 2, kPolling = 3 };

  Kind kind = kClocks;
  // The other two kinds use only this field, for a time in microseconds: how soon the CPU must wake for a reply, or how
  // long the CPU polls.
  uint32_t voter = 0;
  uint32_t set_scaling = 1, scaling = 0, mode = 0;
  uint32_t set_wake_latency = 1, wake_latency_us = 0;
  uint32_t set_stay_awake = 0, stay_awake = 0;
  uint32_t set_bus = 1;
  std::array<uint32_t, 3> bus_corners{};  // The minimum, the target and the maximum.
  uint32_t set_core = 1;
  std::array<uint32_t, 3> core_corners{};
};

struct HtpPower {
  uint32_t kind;
  Code (*create_voter)(uint32_t device, uint32_t core, uint32_t* voter);
  Code (*free_voter)(uint32_t voter);
  Code (*vote)(uint32_t voter, const HtpPowerVote* const* votes);
};

enum class ProfileLevel : uint32_t { kTotals = 1, kOperators = 2 };
using EventId = uint64_t;

struct Event {
  enum Kind : uint32_t { kUnread = 0, kOperator = 404, kEstimatedCycles = 2006 };

  Kind kind;
  uint32_t unit;
  uint64_t value;
  const char* name;
};

enum class LogLevel : uint32_t { kError = 1, kWarning = 2, kInfo = 3, kVerbose = 4 };
using LogCallback = void (*)(const char* format, LogLevel level, uint64_t time, va_list arguments);

// The front of a library's table of functions. `gap` entries are those that Dragonet does not call.
struct Functions {
  template <size_t N>
  using Gap = std::array<void*, N>;

  Code (*has_capability)(uint32_t key);
  Code (*create_backend)(Handle log, Settings settings, Handle* backend);
  Gap<2> gap0;
  Code (*build_id)(const char** text);
  Code (*register_package)(Handle backend, const char* path, const char* provider, const char* processor);
  Gap<1> gap1;
  Code (*validate)(Handle backend, Operator op);
  Gap<1> gap2;
  Code (*create_context)(Handle backend, Handle device, Settings settings, Handle* context);
  Code (*configure_context)(Handle context, Settings settings);
  Code (*context_size)(Handle context, uint64_t* bytes);
  Code (*save_context)(Handle context, void* buffer, uint64_t capacity, uint64_t* written);
  Code (*load_context)(Handle backend, Handle device, Settings settings, const void* binary, uint64_t bytes,
                       Handle* context, Handle profile);
  Code (*free_context)(Handle context, Handle profile);
  Code (*create_graph)(Handle context, const char* name, Settings settings, Handle* graph);
  Gap<1> gap3;
  Code (*configure_graph)(Handle graph, Settings settings);
  Code (*add_operator)(Handle graph, Operator op);
  Code (*finalize)(Handle graph, Handle profile, Handle signal);
  Code (*find_graph)(Handle context, const char* name, Handle* graph);
  Code (*execute)(Handle graph, const Tensor* inputs, uint32_t input_count, Tensor* outputs, uint32_t output_count,
                  Handle profile, Handle signal);
  Gap<2> gap4;
  Code (*create_tensor)(Handle graph, Tensor* tensor);
  Code (*create_log)(LogCallback callback, LogLevel level, Handle* log);
  Code (*set_log_level)(Handle log, LogLevel level);
  Gap<1> gap5;
  Code (*create_profile)(Handle backend, ProfileLevel level, Handle* profile);
  Gap<1> gap6;
  Code (*events)(Handle profile, const EventId** events, uint32_t* count);
  Code (*parts_of_event)(EventId event, const EventId** parts, uint32_t* count);
  Code (*read_event)(EventId event, Event* data);
  Gap<1> gap7;
  Code (*free_profile)(Handle profile);
  Code (*register_memory)(Handle context, const Memory* memory, uint32_t count, Handle* handles);
  Code (*forget_memory)(const Handle* handles, uint32_t count);
  Code (*get_platform)(Handle log, const Platform** platform);
  Code (*free_platform)(Handle log, const Platform* platform);
  Code (*get_power)(const HtpPower** power);
  Code (*create_device)(Handle log, Settings settings, Handle* device);
};

struct Version {
  uint32_t major, minor, patch;
};

struct Provider {
  uint32_t backend;
  const char* name;
  Version core, own;
  Functions functions;
};

inline constexpr uint32_t kGpuBackend = 4, kHtpBackend = 6;
// The major interface versions that these layouts belong to. Qualcomm raises one when a change breaks its clients.
inline constexpr uint32_t kCoreInterface = 2, kHtpInterface = 5;
inline constexpr uint32_t kFinalizesLoadedGraphs = 319;  // A key for has_capability.
inline constexpr Code kRestarted = 1007;                 // The NPU crashed and is back, without its contexts.
inline constexpr const char* kProvidersSymbol = "QnnInterface_getProviders";
using GetProviders = Code (*)(const Provider* const** providers, uint32_t* count);

// How libQnnSystem.so describes one graph of a context binary.
struct BinaryGraph {
  struct Needs {
    uint32_t version;
    uint64_t spill_bytes;
    uint32_t vtcm_size;
  };

  uint32_t version;
  const char* name;
  uint32_t input_count;
  const Tensor* inputs;
  uint32_t output_count;
  const Tensor* outputs;
  Functions::Gap<3> gap0;
  const Needs* needs;  // Present from version 3 on.
  Functions::Gap<1> gap1;
};

struct BinaryInfo {
  struct Hexagon {
    uint32_t version, architecture;
  };
  struct Earlier {
    Functions::Gap<12> gap;
    uint32_t graph_count;
    const BinaryGraph* graphs;
  };
  struct Third {
    Functions::Gap<9> gap0;
    uint32_t graph_count;
    const BinaryGraph* graphs;
    Functions::Gap<2> gap1;
    const Hexagon* hexagon;
    uint32_t soc;
  };

  uint32_t version;
  alignas(8) uint32_t backend;
  const char* build_id;
  union {
    Earlier earlier;
    Third third;
  };
};

using ProviderCopy = std::array<void*, 128>;  // Larger than the provider of any release.

struct SystemProvider {
  uint32_t backend;
  const char* name;
  Version version;
  Code (*create)(Handle* reader);
  Functions::Gap<1> gap0;
  Code (*describe)(Handle reader, const void* binary, uint64_t bytes, const BinaryInfo** info);
  Functions::Gap<6> gap1;
  Code (*open_dlc)(Handle log, const void* dlc, uint64_t bytes, Handle* handle);
  Code (*compose_dlc)(Handle dlc, const void* settings, uint32_t setting_count, Handle backend, Handle context,
                      ProviderCopy provider, uint32_t graph_version, void* graphs, void* count);
};

}  // namespace dragonet::qnn::abi
