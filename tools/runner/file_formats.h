// Tells files of other formats from a tensor's raw bytes, which have no header to check.
#pragma once

#include <string>

namespace dragonet::runner {

// Returns a description such as "a WAV file", or an empty string if neither the name nor the content shows a format.
std::string recognised_format(std::string_view path, std::string_view content);

}  // namespace dragonet::runner
