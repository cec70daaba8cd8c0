// Tensors as NumPy's .npy files, or as bare bytes.
#pragma once

#include "format/schema.h"

namespace dragonet::runner {

// A .npy file is converted to the port's dtype if both are floats, or both are integers and the values fit, and may
// leave out a batch axis of 1. Any other file must be the port's bytes, and of no format that can be recognised.
Result<Tensor> read_array(const std::string& path, const schema::Port& port);
Status write_bytes(const std::string& path, std::span<const std::byte> bytes);
// NumPy lacks bfloat16, which is widened.
Status write_npy(const std::string& path, const TensorView& tensor);

}  // namespace dragonet::runner
