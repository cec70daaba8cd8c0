#include "backends/qnn/run/operator_times.h"

#include <charconv>

namespace dragonet::qnn {
namespace {

// "Conv2d_12:OpId_40 (cycles)" gives 12. The library's own steps, such as "Input OpId_2 (cycles)", give -1.
int32_t operator_index(std::string_view name) {
  name = name.substr(0, name.find_first_of(": "));
  const size_t mark = name.rfind('_');
  int32_t index = -1;
  if (mark != std::string_view::npos) std::from_chars(name.data() + mark + 1, name.data() + name.size(), index);
  return index;
}

}  // namespace

std::vector<Profile::Event> operator_times(const EventLog& log, std::span<const Source> sources,
                                           const Profile::Event& whole) {
  // The last count is for work that belongs to no node.
  std::vector<double> counts(sources.size() + 1);
  double total = 0;
  for (const abi::Event& event : log.find(abi::Event::kOperator)) {
    const int32_t index = operator_index(event.name != nullptr ? event.name : "");
    const auto source = index < 0 ? sources.end() : std::ranges::upper_bound(sources, index, {}, &Source::end);
    counts[source - sources.begin()] += static_cast<double>(event.value);
    total += static_cast<double>(event.value);
  }
  std::vector<Profile::Event> events;
  double start = whole.start;
  for (size_t i = 0; i < counts.size() && total > 0; ++i) {
    const Source& source = i < sources.size() ? sources[i] : Source{"inputs and outputs"};
    const double seconds = whole.seconds * counts[i] / total;
    events.push_back(
        {source.op, whole.backend, source.module, whole.backend, source.multiply_adds, source.bytes, start, seconds});
    start += seconds;
  }
  return events;
}

}  // namespace dragonet::qnn
