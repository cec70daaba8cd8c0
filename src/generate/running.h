// What the stages of a generative model share in calling its methods.
#pragma once

#include "runtime/session.h"

namespace dragonet::llm {

// Runs a method whose one result goes to `room`, which may be larger than that.
Status run_into(Session& session, int method, std::span<const Input> inputs, const TensorView& room,
                Interruption* interruption);
// Allocates a tensor whose type the program's file has decided.
Result<Tensor> allocate_for(const Program& program, const TensorType& type);
inline Input scalar_input(int64_t& value) { return {{{DType::kInt64, {}}, reinterpret_cast<std::byte*>(&value)}}; }

}  // namespace dragonet::llm
