// Reads and writes tensors as NumPy's .npy files, or as raw bytes.
#pragma once

#include "format/schema.h"

namespace dragonet::runner {

// A .npy file is converted to the port's dtype if both are floats, or both are integers and the values fit, and may
// leave out a batch axis of 1. Any other file must be the tensor's raw bytes, and not in a known format.
Result<Tensor> read_array(const std::string& path, const schema::Port& port);
// Does the same for a file that is already in memory.
Result<Tensor> parse_array(const Bytes& file, const schema::Port& port, const std::string& path);
bool is_npy(std::string_view content);
Status write_bytes(const std::string& path, std::span<const std::byte> bytes);
// A bfloat16 tensor is written as float32, since NumPy has no bfloat16.
Status write_npy(const std::string& path, const TensorView& tensor);

}  // namespace dragonet::runner
