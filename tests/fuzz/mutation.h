// Changes that keep a file's encoding and checksums right, so that only validation stands between them and the kernels.
#pragma once

#include "support.h"

namespace dragonet::test {

// Each gives nothing if `input` is not of its kind.
std::string mutate_tree(std::string_view input, std::string_view donor, Random& random);
std::string mutate_program(std::string_view input, std::string_view donor, Random& random);

// With the checksums of whichever sections lie where its header says.
std::string resealed(std::string_view program);

}  // namespace dragonet::test
