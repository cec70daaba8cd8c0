// Stands in for libQnnHtp.so, and passes every call on to $PROBE_LIBRARY. For each graph that any client compiles, it
// adds a line of JSON to $PROBE_LOG, with Qualcomm's estimate of its cycles and its traffic to DDR.
#include <dlfcn.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <span>
#include <string>

#include "backends/qnn/api/abi.h"

namespace {

using namespace dragonet::qnn::abi;

// The library's function table has more entries than Dragonet declares.
struct WholeProvider {
  Provider front;
  Functions::Gap<39> rest;
};

WholeProvider ours;
Functions real;
Handle backend;
uint64_t ddr_bytes;

void read_log(const char* format, LogLevel /*level*/, uint64_t /*time*/, va_list arguments) {
  char text[1024];
  std::vsnprintf(text, sizeof text, format, arguments);
  const std::string_view line(text);
  for (const std::string_view key : {"read_total_bytes=", "write_total_bytes="}) {
    if (const size_t at = line.find(key); at != std::string_view::npos)
      ddr_bytes += std::strtoull(text + at + key.size(), nullptr, 10);
  }
}

uint64_t cycles_in(std::span<const EventId> events) {
  uint64_t cycles = 0;
  for (const EventId id : events) {
    Event event{};
    const EventId* parts = nullptr;
    uint32_t count = 0;
    real.read_event(id, &event);
    real.parts_of_event(id, &parts, &count);
    if (cycles == 0) cycles = event.kind == Event::kEstimatedCycles ? event.value : cycles_in({parts, count});
  }
  return cycles;
}

Code finalize(Handle graph, Handle callers, Handle signal) {
  Handle profile = callers;
  if (callers == nullptr) real.create_profile(backend, ProfileLevel::kTotals, &profile);
  ddr_bytes = 0;
  const Code code = real.finalize(graph, profile, signal);
  const EventId* events = nullptr;
  uint32_t count = 0;
  if (code == 0 && real.events(profile, &events, &count) == 0) {
    std::ofstream(std::getenv("PROBE_LOG"), std::ios::app)
        << R"({"cycles": )" << cycles_in({events, count}) << R"(, "ddr_bytes": )" << ddr_bytes << "}\n";
  }
  if (callers == nullptr) real.free_profile(profile);
  return code;
}

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" Code QnnInterface_getProviders(const Provider* const** providers, uint32_t* count) {
  static const Provider* const kList[] = {&ours.front};
  void* library = dlopen(std::getenv("PROBE_LIBRARY"), RTLD_NOW | RTLD_LOCAL);
  if (const Code code = reinterpret_cast<GetProviders>(dlsym(library, kProvidersSymbol))(providers, count)) return code;
  ours = *reinterpret_cast<const WholeProvider*>(**providers);
  real = ours.front.functions;
  ours.front.functions.finalize = finalize;
  ours.front.functions.create_log = [](LogCallback, LogLevel, Handle* log) {
    return real.create_log(read_log, LogLevel::kInfo, log);
  };
  ours.front.functions.set_log_level = [](Handle, LogLevel) { return Code{0}; };
  ours.front.functions.create_backend = [](Handle log, Settings settings, Handle* made) {
    const Code code = real.create_backend(log, settings, made);
    backend = *made;
    return code;
  };
  *providers = kList;
  *count = 1;
  return 0;
}
