// The fuzzer's targets for photos: a file, a frame with a program's preparation, and a stored tiling.
#pragma once

#include "targets.h"

namespace dragonet::test {

Status run_photo(std::string_view input);
Status run_frame(std::string_view input);
Status run_tiling(std::string_view input);
void add_image_seeds(std::vector<Seed>& seeds);

}  // namespace dragonet::test
