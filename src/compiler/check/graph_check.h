// Compares a method's graph with PyTorch on the CPU. This tells a fault in the conversion from a fault in an
// accelerator.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet {

// Returns the SQNR to demand against PyTorch, whose result is only as accurate as the narrowest float in the model.
double pytorch_decibels(const Graph& graph);
// Fails unless `results` agree with PyTorch's on the method's example.
Status expect_pytorch_results(const Tracer& tracer, const Tensors& results);
// Fails unless the graph gives PyTorch's results without the compiler's quantization. Any fake_quantize nodes that the
// model came with stay active.
Status check_unquantized(const Tracer& tracer);
// Fails unless the graph gives PyTorch's results on the example in fp32, when it makes the same selections.
Status check_graph_in_fp32(const Tracer& tracer);
// Fails with an error that names `subject`, unless the tensors agree as well as the model's own precision allows.
Status expect_agreement(const Tracer& tracer, const Tensor& expected, const Tensor& actual, std::string_view subject);

}  // namespace dragonet
