#include "backends/cpu/kernels/kernel.h"
#include "base/strided.h"
#include "ops/binary.h"

namespace dragonet::cpu {
namespace {

// The number of floats in one piece of work. Its 8 KB stay in L1 for the activation that follows.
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

Result<Kernel> prepare_where(const KernelRequest& request) {
  if (request.op.as<ops::Where>() == nullptr || size_of(request.outputs[0].dtype) != 4) return Kernel();
  const Shape& shape = request.outputs[0].shape;
  const auto strides = [&](size_t input) { return broadcast_strides(request.inputs[input].shape, shape.size()); };
  Walk<3> rows(shape, {strides(0), strides(1), strides(2)});
  const auto row = rows.take_row();

  return Kernel{[=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(rows.count(), row.length, [&](int64_t first, int64_t last, int /*worker*/) {
      Walk<3> walk = rows;
      walk.seek(first);
      for (int64_t line = first; line < last; ++line, walk.next()) {
        const uint8_t* condition = call.inputs[0].as<uint8_t>() + walk[0];
        const uint32_t* yes = call.inputs[1].as<uint32_t>() + walk[1];
        const uint32_t* no = call.inputs[2].as<uint32_t>() + walk[2];
        uint32_t* out = call.outputs[0].as<uint32_t>() + line * row.length;
        // This selects with bit masks, because a branch on the condition would be unpredictable.
        for (int64_t i = 0; i < row.length; ++i) {
          const uint32_t chosen = condition[i * row.step[0]] != 0 ? ~0U : 0U;
          out[i] = (yes[i * row.step[1]] & chosen) | (no[i * row.step[2]] & ~chosen);
        }
      }
    });
  }};
}

}  // namespace dragonet::cpu
