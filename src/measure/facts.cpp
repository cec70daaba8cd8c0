#include "measure/facts.h"

#include "backends/cpu/isa/isa.h"

namespace dragonet::measure {
namespace {

void count_in(Tree::Map& counts, const std::string& key) {
  const auto found = std::ranges::find(counts, key, &Tree::Entry::key);
  if (found == counts.end()) {
    counts.push_back({key, int64_t{1}});
  } else {
    found->value = *found->value.as<int64_t>() + 1;
  }
}

}  // namespace

Tree::Map variant_facts(const Program& loaded) {
  const Program& program = loaded.current();
  Tree::Map skipped;
  for (const auto& [target, reason] : program.skipped()) skipped.push_back({target, reason});
  return {{"target", program.variant().target}, {"emulated", program.emulated()}, {"skipped", skipped}};
}

Tree::Map placement_facts(const Program& loaded) {
  Tree::Map operators, fallbacks;
  for (const schema::Plan& plan : loaded.current().variant().plans) {
    for (const schema::Placement& record : plan.placement) {
      count_in(operators, record.backend == "htp" ? "npu" : record.backend);
      if (!record.reason.empty()) count_in(fallbacks, cat(record.op, " (", record.reason, ")"));
    }
  }
  return {{"operators", operators}, {"fallbacks", fallbacks}};
}

Tree::List timing_warnings(const Program& timed, Session* session) {
  Tree::List warnings;
  if (const std::string reason = session != nullptr ? session->fallback_reason() : ""; !reason.empty())
    warnings.emplace_back(cat("These times include a run on the CPU, as ", reason, "."));
  if (const Program& current = timed.current(); &current != &timed) {
    warnings.emplace_back(cat("These times include runs on ", current.variant().target, ", which took over when ",
                              timed.variant().target, " failed."));
  }
  return warnings;
}

bool is_speech_model(const Program& program) {
  const auto* name = program.file().program.task.find_as<std::string>("name");
  return name != nullptr && *name == "speech";
}

std::string instruction_set() {
#if defined(DRAGONET_CPU)
  return std::string(cpu::supported_isas().front()->name);
#else
  return "no";
#endif
}

}  // namespace dragonet::measure
