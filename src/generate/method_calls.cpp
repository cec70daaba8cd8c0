#include "generate/method_calls.h"

namespace dragonet::llm {
namespace {

struct OneOutput final : Outputs {
  explicit OneOutput(const TensorView& given) : room(given) {}

  Result<std::byte*> place(size_t /*index*/, const TensorType& type) override {
    DGN_REQUIRE(type.dtype == room.type.dtype && type.bytes() <= room.type.bytes(), "a method gives ", type, ", not ",
                room.type);
    return room.data;
  }

  const TensorView& room;
};

}  // namespace

Status run_into(Session& session, int method, std::span<const Input> inputs, const TensorView& room,
                Interruption* interruption) {
  OneOutput output(room);
  return session.run(method, inputs, output, {.interruption = interruption});
}

Result<Tensor> allocate_for(const Program& program, const TensorType& type) {
  DGN_TRY(type.validate());
  DGN_LET(const Buffer buffer, program.memory().allocate(type.bytes()));
  return Tensor{type, buffer.bytes()};
}

}  // namespace dragonet::llm
