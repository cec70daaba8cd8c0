// Telling files of other formats from a tensor's bare bytes, which have no header to check.
#pragma once

#include <string>

namespace dragonet::runner {

// Such as "a WAV file". Empty if neither the name nor the content shows a format.
std::string recognised_format(std::string_view path, std::string_view content);

}  // namespace dragonet::runner
