#include "report.h"

#include <array>
#include <cstdio>

#include "measure/facts.h"

namespace dragonet::runner {

void Report::row(std::string_view name, std::string_view value) {
  constexpr size_t kWidth = 24;
  text += cat("  ", name, std::string(name.size() < kWidth ? kWidth - name.size() : 1, ' '), value, "\n");
}

Report report_on(const Program& loaded, const std::string& target) {
  const Program& program = loaded.current();
  const bool emulated = program.emulated() && target == program.variant().target;
  Report report{{{"target", target}, {"emulated", emulated}}};
  report.add("skipped", *Tree(measure::variant_facts(program)).find("skipped"));
  for (const auto& [skipped, reason] : program.skipped()) report.text += cat("Skipped ", skipped, ": ", reason, "\n");
  if (emulated) report.text += "This is Qualcomm's emulator, whose speed says nothing about a phone's.\n";
  return report;
}

Report report_on_measurement(const Program& loaded, const Tree& measured) {
  Report report = report_on(loaded, field_of<std::string>(measured, "target"));
  report.facts = *measured.as<Tree::Map>();
  for (const Tree& warning : field_of<Tree::List>(measured, "warnings")) warn(*warning.as<std::string>());
  if (measured.find("made_up_inputs") != nullptr && field_of<bool>(measured, "made_up_inputs"))
    report.text += "The inputs are made up: noise, and ones for integers.\n";
  return report;
}

std::string target_of_last_run(Session& session) {
  const std::string reason = session.fallback_reason();
  if (reason.empty()) return session.running().variant().target;
  warn(cat("the call ran on the CPU, as ", reason));
  return "cpu";
}

void warn(std::string_view message) { std::fprintf(stderr, "warning: %s\n", printable(message).c_str()); }

std::string fixed(double value, int decimals, int width) {
  // The largest double has 309 digits.
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), "%*.*f", width, decimals, value);
  return text.data();
}

}  // namespace dragonet::runner
