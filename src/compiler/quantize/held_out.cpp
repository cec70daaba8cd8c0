#include "compiler/quantize/held_out.h"

#include <cmath>
#include <set>

#include "base/extremes.h"
#include "compiler/graph/value_ranges.h"

namespace dragonet::quantize {

CallSummary::CallSummary(std::span<const Tensor> inputs) {
  double count = 0;
  double sum = 0;
  double squares = 0;
  double products = 0;
  for (const Tensor& input : inputs) {
    const TensorView view = input.view();
    hash = hash * 31 + std::hash<std::string_view>()({view.as<char>(), static_cast<size_t>(view.type.bytes())});
    const Extremes own = extremes_of(view);
    is_constant &= own.low == own.high;
    // A mask's huge values do not count towards any range.
    if (!is_float(view.type.dtype) || !(own.low > -kMaskMagnitude)) continue;
    low = std::min(low, own.low);
    high = std::max(high, own.high);
    double before = 0;
    for (int64_t i = 0, elements = view.type.elements(); i < elements; ++i, ++count) {
      const double value = view.get(i);
      sum += value;
      squares += value * value;
      products += value * std::exchange(before, value);
    }
  }
  if (squares == 0) return;
  root_mean_square = std::sqrt(squares / count);
  const double offset = sum * sum / count;
  correlation = squares > offset ? (products - offset) / (squares - offset) : 0;
}

std::vector<Role> choose_roles(std::span<const CallSummary> calls, bool insists) {
  std::set<size_t> distinct;
  for (const CallSummary& call : calls) distinct.insert(call.hash);
  const size_t wanted = distinct.size() >= (insists ? 2 : 4) ? std::max<size_t>(distinct.size() / 5, 1) : 0;
  // Neighbouring calls are often crops of one photo, so the held-out calls are contiguous. The calls with the extreme
  // values are kept for fitting if possible, since the ranges need them.
  std::set<size_t> held;
  const auto lowest = std::ranges::min_element(calls, {}, &CallSummary::low);
  const auto highest = std::ranges::max_element(calls, {}, &CallSummary::high);
  for (const bool spares_extremes : {true, false}) {
    for (size_t i = calls.size(); i-- > 0 && held.size() < wanted;) {
      const bool is_extreme = calls[i].hash == lowest->hash || calls[i].hash == highest->hash;
      if (!spares_extremes || !is_extreme) held.insert(calls[i].hash);
    }
  }
  std::vector<Role> roles;
  for (const CallSummary& call : calls) roles.push_back(held.contains(call.hash) ? Role::kHeldOut : Role::kFitted);
  return roles;
}

bool is_placeholder(const CallSummary& example, std::span<const CallSummary> calibration) {
  double correlation = 0;
  double size = 0;
  for (const CallSummary& call : calibration) {
    correlation += call.correlation / static_cast<double>(calibration.size());
    size += call.root_mean_square / static_cast<double>(calibration.size());
  }
  // torch.rand has a root mean square of 0.58, and torch.randn of 1.
  const bool is_unit_noise =
      example.correlation < 0.3 && example.root_mean_square > 0.4 && example.root_mean_square < 1.6;
  return example.is_constant || (is_unit_noise && (correlation > 0.5 || size > 8));
}

}  // namespace dragonet::quantize
