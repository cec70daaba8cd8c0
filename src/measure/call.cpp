#include "measure/call.h"

#include <random>

namespace dragonet::measure {

Result<Call> Call::made_up(const Program& program, int method) {
  DGN_REQUIRE(method >= 0 && method < std::ssize(program.methods()), "the program has no method ", method);
  Call call{method};
  for (const schema::Port& port : program.methods()[method].inputs) {
    DGN_LET(const Tensor tensor, Tensor::allocate(port.type));
    const TensorView view = tensor.view();
    std::minstd_rand engine(call.inputs.size() + 1);
    std::normal_distribution<float> noise;
    for (int64_t i = 0, count = port.type.elements(); i < count; ++i)
      view.set(i, is_float(port.type.dtype) ? noise(engine) : 1);
    call.add(tensor);
  }
  call.is_made_up = !call.inputs.empty();
  return call;
}

}  // namespace dragonet::measure
