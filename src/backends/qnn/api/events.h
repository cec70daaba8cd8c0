#pragma once

#include <vector>

#include "backends/qnn/api/library.h"

namespace dragonet::qnn {

// Collects the profiling events of the library call that is passed its handle. Hold the library's lock for its whole
// life.
class EventLog {
 public:
  // The handle is null if the library has no profile of this level. The library treats a null handle as no profiling.
  EventLog(const Library& library, abi::ProfileLevel level);
  EventLog(const EventLog&) = delete;
  EventLog& operator=(const EventLog&) = delete;
  ~EventLog();

  abi::Handle handle() const { return handle_; }
  // Returns the events of one kind, at any depth. Their names stay valid as long as the log does.
  std::vector<abi::Event> find(abi::Event::Kind kind) const;

 private:
  const abi::Functions& call_;
  abi::Handle handle_ = nullptr;
};

}  // namespace dragonet::qnn
