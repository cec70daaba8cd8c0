// Which hardware a backend's data runs on here, and whether it must be prepared first.
#pragma once

#include "backends/qnn/run/contexts.h"

namespace dragonet::qnn {

// Both fail with the reason if the data cannot run here, including mismatches that Qualcomm's library ignores.
Result<Route> npu_route(const BackendData& data, const BackendSettings& settings);
Result<Route> gpu_route(const BackendData& data, const BackendSettings& settings);
// Switches to the next route after the library has failed on this one. Returns false if there is none.
bool take_next_route(Route& route, const BackendData& data);

// Any GPU takes any operator list, so GPU variants are ranked only by their SoC's name.
Fit fit_by_name(const Tree& data, const BackendSettings& settings);
Fit npu_fit(const Tree& data, const BackendSettings& settings);

}  // namespace dragonet::qnn
