// A command's result, as JSON for programs and as text for people.
#pragma once

#include <string>

#include "runtime/session.h"
#include "text/printable.h"

namespace dragonet::runner {

struct Report {
  Tree::Map facts;
  std::string text;
  bool ok = true;

  void add(std::string key, Tree value) { facts.push_back({std::move(key), std::move(value)}); }
  // Adds a line to a table of names and values.
  void row(std::string_view name, std::string_view value);
};

// Starts a report with the variant that ran, and why loading skipped the others. `target` is "cpu" if the call fell
// back to the CPU.
Report report_on(const Program& loaded, const std::string& target);
// Starts a report from the result of the benchmark or the profiler, and prints that result's warnings.
Report report_on_measurement(const Program& loaded, const Tree& measured);
// Returns the target that the last run used. If its values were out of the accelerator's range, this warns and
// returns "cpu".
std::string target_of_last_run(Session& session);

// Writes to standard error at once, so that the warning also appears with --json.
void warn(std::string_view message);

// Formats a number as printf's %*.*f does.
std::string fixed(double value, int decimals, int width = 0);

// Returns a field of a map that is known to have it.
template <class T>
const T& field_of(const Tree& map, std::string_view key) {
  return *map.find(key)->as<T>();
}

}  // namespace dragonet::runner
