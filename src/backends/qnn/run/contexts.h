#pragma once

#include "backends/qnn/api/graph_builder.h"
#include "backends/qnn/run/cache.h"
#include "backends/qnn/run/schema.h"
#include "backends/qnn/run/shared_memory.h"

namespace dragonet::qnn {

// Where a backend's graphs are to run, and how they get there.
struct Route {
  Library* library = nullptr;
  const Soc* emulated = nullptr;
  Npu npu;                // For the GPU, only the SoC's name.
  bool prepares = false;  // From the operator lists, in place of loading the binaries.
  std::string cache_dir;
  const Soc* second_choice = nullptr;  // To emulate, if the first cannot compile the graphs.
  bool may_share = true;               // Whether graphs that are prepared may share their weights.
  std::string driver;                  // Its version, as far as the system tells.
  uint64_t digest = 0;                 // Of the backend's data, if that has operator lists.

  // Names the hardware, its driver and QNN's version.
  std::string environment() const;
};

// The contexts of one backend's data, and the graphs in them. Every call needs the library's lock.
class Contexts {
 public:
  struct Graph {
    abi::Handle context = nullptr, handle = nullptr;
    std::vector<uint32_t> port_ids;
    Transit transit;
  };

  // All three outlive it.
  Contexts(const BackendData& data, std::span<const Bytes> constants, const Route& route)
      : data_(data), constants_(constants), route_(route), library_(*route.library) {}

  bool is_open() const { return !handles_.empty(); }
  // It stays closed if this fails.
  Status open(const RunOptions& options);
  void close();
  // Closes, and drops what the cache has of these contexts, so that they are prepared anew.
  void discard();
  // Gives the contexts the priority and, on the GPU, the performance of `options`.
  Status configure(const RunOptions& options);
  // Prepares it now, if that has been put off.
  Result<Graph*> graph(size_t index);

 private:
  SettingList settings_for(Priority priority, Performance performance) const;
  std::vector<size_t> graphs_in(size_t context) const;
  std::vector<uint32_t> stored_port_ids(size_t context) const;
  Status open_stored(size_t index);
  Status open_prepared(size_t index);
  Status load(size_t index, const PreparedContext& context, SettingList settings);
  Status build(size_t index);
  Status prepare(size_t graph);
  bool is_stood_in_for(size_t index) const;
  std::string cache_key(size_t index) const;

  const BackendData& data_;
  std::span<const Bytes> constants_;
  const Route& route_;
  Library& library_;
  abi::Handle device_ = nullptr;
  std::vector<abi::Handle> handles_;
  std::vector<Graph> graphs_;
  Priority priority_ = Priority::kDefault;
  Performance performance_ = Performance::kDefault;
};

}  // namespace dragonet::qnn
