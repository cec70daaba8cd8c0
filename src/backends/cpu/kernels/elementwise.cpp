#include "backends/cpu/kernels/kernel.h"
#include "base/strided.h"
#include "ops/binary.h"

namespace dragonet::cpu {
namespace {

// Floats to a piece of work: a few pages, which stay in L1 for an activation that follows.
constexpr int64_t kPiece = 2048;

}  // namespace

Result<Kernel> prepare_unary(const KernelRequest& request) {
  const auto* unary = request.op.as<ops::Unary>();
  const UnaryLoop loop = unary != nullptr && request.is_fp32() ? request.isa.unary(unary->function) : nullptr;
  if (loop == nullptr) return Kernel();
  const auto alpha = static_cast<float>(unary->alpha);
  const auto beta = static_cast<float>(unary->beta);
  const int64_t count = request.inputs[0].elements();
  return Kernel{[=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(divide_up(count, kPiece), kPiece / 2, [&](int64_t first, int64_t last, int /*worker*/) {
      const int64_t start = first * kPiece;
      loop(call.input(0) + start, call.output() + start, std::min(last * kPiece, count) - start, alpha, beta);
    });
  }};
}

Result<Kernel> prepare_binary(const KernelRequest& request) {
  const auto* binary = request.op.as<ops::Binary>();
  const BinaryLoop loop = binary != nullptr && request.is_fp32() ? request.isa.binary(binary->function) : nullptr;
  if (loop == nullptr) return Kernel();
  const Shape& shape = request.outputs[0].shape;
  Walk<2> rows(shape, {broadcast_strides(request.inputs[0].shape, shape.size()),
                       broadcast_strides(request.inputs[1].shape, shape.size())});
  const auto row = rows.take_row();
  const int64_t pieces = divide_up(row.length, kPiece);
  const Epilogue epilogue(binary->activation, request.isa);

  return Kernel{[=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(
        rows.count() * pieces, std::min(row.length, kPiece) / 4 + 4, [&](int64_t first, int64_t last, int /*worker*/) {
          Walk<2> walk = rows;
          walk.seek(first / pieces);
          int64_t start = first % pieces * kPiece;
          float* out = call.output() + first / pieces * row.length + start;
          for (int64_t piece = first; piece < last; ++piece) {
            const int64_t count = std::min(kPiece, row.length - start);
            loop({call.input(0) + walk[0] + start * row.step[0], call.input(1) + walk[1] + start * row.step[1],
                  row.step[0], row.step[1], out, count, epilogue.clamp()});
            epilogue.finish(out, 1, count, count);
            out += count;
            start += count;
            if (start < row.length) continue;
            start = 0;
            walk.next();
          }
        });
  }};
}

}  // namespace dragonet::cpu
