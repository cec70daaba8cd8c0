// Tensors as NumPy's .npy files, or as bare bytes.
#pragma once

#include "format/schema.h"

namespace dragonet::runner {

// A .npy file is converted to the port's dtype if both are floats, or both are integers and the values fit, and may
// leave out a batch axis of 1. Any other file must be the port's bytes, and of no format that can be recognised.
Result<Tensor> read_array(const std::string& path, const schema::Port& port);
// The same, of a file that has been read.
Result<Tensor> parse_array(const Bytes& file, const schema::Port& port, const std::string& path);
bool is_npy(std::string_view content);
Status write_bytes(const std::string& path, std::span<const std::byte> bytes);
// NumPy lacks bfloat16, which is widened.
Status write_npy(const std::string& path, const TensorView& tensor);

}  // namespace dragonet::runner
