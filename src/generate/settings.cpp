#include "generate/settings.h"

#include "base/record.h"
#include "text/reply/tools.h"

namespace dragonet::llm {

Result<Settings> settings_from(const Tree& given, const Defaults& defaults) {
  Settings settings;
  DGN_TRY(from_tree(defaults.settings, settings));
  // Here an unknown name is the caller's mistake and not a sign of a newer file, so the error is an invalid argument.
  if (const Status status = from_tree(given, settings); !status.ok()) return invalid(status.error().message());
  const auto has = [&](const char* name) { return given.find(name) != nullptr; };
  const bool is_asked = has("temperature") || has("top_k") || has("top_p") || has("min_p");
  const bool draws =
      is_asked || defaults.draws == Draws::kAlways || (defaults.draws == Draws::kWithSeed && has("seed"));
  if (!draws) settings.sampling.temperature = 0;
  // The checkpoint's stop strings could cut a reply that would have become valid.
  if ((settings.is_constrained() || asks_for_call(settings.tool_choice)) && !has("stop")) settings.stop.clear();
  if (!has("seed") && settings.sampling.temperature != 0) {
    std::random_device device;
    settings.sampling.seed = static_cast<int64_t>(uint64_t{device()} << 32U | device());
  }
  return settings;
}

}  // namespace dragonet::llm
