// Holds a method's graph against PyTorch on the CPU, which tells a fault of the conversion from one of an accelerator.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet {

// PyTorch's own result is only as good as the narrowest float in the model.
double pytorchs_decibels(const Graph& graph);
// Fails unless `results` are PyTorch's on the method's example.
Status expect_pytorchs(const Tracer& tracer, const Tensors& results);
// Before quantization: fails unless the graph itself, with any roundings that the model came with, gives PyTorch's
// result.
Status check_unquantized(const Tracer& tracer);
// The graph itself must give PyTorch's results on the example, if it makes the same Selections.
Status check_graph_in_fp32(const Tracer& tracer);
// An error that names `subject`, unless the two agree as results in the model's own precision should.
Status expect_agreement(const Tracer& tracer, const Tensor& expected, const Tensor& actual, std::string_view subject);

}  // namespace dragonet
