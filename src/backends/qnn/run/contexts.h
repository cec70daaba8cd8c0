#pragma once

#include "backends/qnn/api/graph_builder.h"
#include "backends/qnn/run/cache.h"
#include "backends/qnn/run/schema.h"
#include "backends/qnn/run/shared_memory.h"

namespace dragonet::qnn {

// Where a backend's graphs run, and whether they are loaded or prepared. To prepare a graph is to compile its operator
// list on this machine.
struct Route {
  Library* library = nullptr;
  const Soc* emulated = nullptr;
  Npu npu;                // For the GPU, only the SoC's name is set.
  bool prepares = false;  // Whether graphs are prepared instead of loaded.
  std::string cache_dir;
  const Soc* second_choice = nullptr;  // The SoC to emulate if `emulated` cannot compile the graphs.
  bool may_share = true;               // Whether graphs that are prepared may share their weights.
  std::string driver;                  // The driver's version, as far as the system reports it.
  uint64_t digest = 0;                 // A checksum of the backend's data, if the data has operator lists.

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

  // All three arguments must outlive this object.
  Contexts(const BackendData& data, std::span<const Bytes> constants, const Route& route)
      : data_(data), constants_(constants), route_(route), library_(*route.library) {}

  bool is_open() const { return !handles_.empty(); }
  // The contexts stay closed if this fails.
  Status open(const RunOptions& options);
  void close();
  // Closes the contexts and deletes their cache entries, so that they are prepared again.
  void discard();
  // Gives the contexts the priority and, on the GPU, the performance of `options`.
  Status configure(const RunOptions& options);
  // Returns a graph, and prepares it first if that was deferred.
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
  bool needs_stand_in(size_t index) const;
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
