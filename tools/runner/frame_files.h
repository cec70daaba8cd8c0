// Reads photos and camera frames from files that need no decoder.
#pragma once

#include "arguments.h"
#include "media/image/image.h"
#include "runtime/program.h"

namespace dragonet::runner {

// Reads a binary PPM or PGM file, or a .npy file of uint8 [height, width] or [height, width, 1, 3 or 4].
Result<image::Image> read_photo(const std::string& path);

// Reads an input. A PPM or PGM file, or with --frame a file of raw pixels, is prepared as the program's
// metadata says. Any other file is read as an array.
Result<Tensor> read_input(const std::string& path, const schema::Port& port, const Program& program,
                          const Arguments& arguments);

}  // namespace dragonet::runner
