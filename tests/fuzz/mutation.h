// Mutations that keep a file's encoding and checksums valid, so that only validation keeps them from the kernels.
#pragma once

#include "support.h"

namespace dragonet::test {

// Each function returns an empty string if it cannot decode `input`.
std::string mutate_tree(std::string_view input, std::string_view donor, Random& random);
std::string mutate_program(std::string_view input, std::string_view donor, Random& random);

// Returns the program with fresh checksums for the sections that lie where its header says.
std::string resealed(std::string_view program);

}  // namespace dragonet::test
