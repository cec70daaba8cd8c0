// Helpers that the stages of a generative model use to call its methods.
#pragma once

#include "runtime/session.h"

namespace dragonet::llm {

// Runs a method that has one result, and writes the result to `room`, which may be larger.
Status run_into(Session& session, int method, std::span<const Input> inputs, const TensorView& room,
                Interruption* interruption);
// Allocates a tensor from the program's memory budget. Its type comes from the file, so it is validated.
Result<Tensor> allocate_for(const Program& program, const TensorType& type);
inline Input scalar_input(int64_t& value) { return {{{DType::kInt64, {}}, reinterpret_cast<std::byte*>(&value)}}; }

}  // namespace dragonet::llm
