#if defined(DRAGONET_IMAGE)

#include "c_api/frame_api.h"

#include <atomic>

#include "base/log.h"
#include "media/image/preparation.h"
#include "runtime/custom_kernels.h"

using namespace dragonet;
using namespace dragonet::c_api;

namespace {

Result<image::FramePlan> plan_frame(const dragonet_program* program, int32_t method, int32_t index,
                                    const dragonet_frame* given) {
  DGN_REQUIRE(program != nullptr, "program is null");
  DGN_LET(const schema::Method* const found, method_at(*program->program, method));
  DGN_REQUIRE(index >= 0 && index < std::ssize(found->inputs), found->name, " has no input number ", index);
  DGN_LET(const image::Frame frame, to_frame(given));
  DGN_LET(const auto preparation, image::Preparation::from_metadata(program->program->file().program.metadata));
  DGN_LET(image::FramePlan plan, image::FramePlan::of(preparation, found->inputs[index], frame));
  // A camera would repeat the warning thirty times a second.
  static std::atomic<bool> has_warned;
  if (preparation.is_assumed && !has_warned.exchange(true)) print_line(image::kAssumedPreparation);
  return plan;
}

}  // namespace

dragonet_status dragonet_program_get_frame_input(const dragonet_program* program, int32_t method, int32_t index,
                                                 const dragonet_frame* frame, dragonet_tensor* tensor) {
  return report([&]() -> Status {
    DGN_TRY(expect_struct(tensor, "tensor"));
    DGN_LET(const image::FramePlan plan, plan_frame(program, method, index, frame));
    *tensor = {.struct_size = tensor->struct_size,
               .bytes = static_cast<size_t>(plan.type().bytes()),
               .name = program->program->methods()[method].inputs[index].name.c_str()};
    describe_for_c(plan.type(), *tensor);
    return {};
  });
}

dragonet_status dragonet_program_prepare_frame(const dragonet_program* program, int32_t method, int32_t index,
                                               const dragonet_frame* frame, dragonet_tensor* tensor) {
  return report([&]() -> Status {
    DGN_TRY(expect_struct(tensor, "tensor"));
    DGN_LET(const image::FramePlan plan, plan_frame(program, method, index, frame));
    DGN_REQUIRE(std::cmp_greater_equal(tensor->data != nullptr ? tensor->bytes : 0, plan.type().bytes()),
                "the frame becomes ", plan.type(), ", so the tensor needs ", plan.type().bytes(), " bytes of data");
    DGN_REQUIRE(tensor->strides == nullptr, "the tensor for a frame must be dense; set its strides to NULL");
    describe_for_c(plan.type(), *tensor);
    return plan.write(static_cast<std::byte*>(tensor->data), program->program->memory());
  });
}

dragonet_status dragonet_program_map_boxes(const dragonet_program* program, int32_t method, int32_t index,
                                           const dragonet_frame* frame, dragonet_coordinates coordinates, float* boxes,
                                           size_t box_count) {
  return report([&]() -> Status {
    DGN_REQUIRE(boxes != nullptr || box_count == 0, "boxes is null");
    DGN_REQUIRE(coordinates == DRAGONET_COORDINATES_UPRIGHT || coordinates == DRAGONET_COORDINATES_STORED,
                "there are no coordinates number ", coordinates);
    DGN_LET(const image::FramePlan plan, plan_frame(program, method, index, frame));
    return plan.map_boxes({boxes, 4 * box_count}, coordinates == DRAGONET_COORDINATES_STORED);
  });
}

#endif
