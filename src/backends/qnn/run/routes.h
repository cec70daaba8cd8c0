// Which hardware a backend's data runs on here, and whether it must be prepared first.
#pragma once

#include "backends/qnn/run/contexts.h"

namespace dragonet::qnn {

// An error says why it cannot run here. Both check what Qualcomm's library would let pass.
Result<Route> npu_route(const BackendData& data, const BackendSettings& settings);
Result<Route> gpu_route(const BackendData& data, const BackendSettings& settings);
// Changes a route on which the library has failed, if there is another to try.
bool take_next_route(Route& route, const BackendData& data);

// Any GPU takes any operator list, so only the SoC's name tells them apart.
Fit fit_by_name(const Tree& data, const BackendSettings& settings);
Fit npu_fit(const Tree& data, const BackendSettings& settings);

}  // namespace dragonet::qnn
