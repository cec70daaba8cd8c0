"""torchvision's operators for object detection."""

import torch

from ..builder import Builder, Dim, Size, Value, widened
from .registry import converts, fixed, in_fp32


def suppress(g: Builder, boxes: Value, scores: Value, classes: Value | None, threshold: float) -> Value:
    """Returns the indices of the boxes that non-maximum suppression keeps, best first."""
    dtype = widened(torch.promote_types(boxes.dtype, scores.dtype))
    dtype = dtype if dtype.is_floating_point else torch.float64
    by_class = [] if classes is None else [classes.to(torch.int64)]
    order = g.emit("nms", boxes.to(dtype), scores.to(dtype), *by_class, threshold=float(threshold))
    example = min(order.hints[0], 2) if g.example is None else len(g.example)
    return order.slice(0, 0, Size(order.apply("ge", 0).apply("count_nonzero"), example))


converts("dragonet::batched_nms")(suppress)


@converts("torchvision::nms")
def nms(g: Builder, boxes: Value, scores: Value, threshold: float) -> Value:
    return suppress(g, boxes, scores, None, threshold)


def _pool_regions(op: str, images: Value, regions: Value, height: Dim, width: Dim, **attributes: object) -> Value:
    size = {"height": fixed(height, "a pooled size"), "width": fixed(width, "a pooled size")}
    return images.move(1, -1).apply(op, regions, **size, **attributes).move(-1, 1)


@converts("torchvision::roi_align")
@in_fp32
def roi_align(
    g: Builder, images: Value, regions: Value, scale: float, height: Dim, width: Dim, samples: int, aligned: bool
) -> Value:
    settings = {"scale": float(scale), "samples": max(samples, 0), "aligned": aligned}
    return _pool_regions("roi_align", images, regions, height, width, **settings)


@converts("torchvision::roi_pool")
@in_fp32
def roi_pool(g: Builder, images: Value, regions: Value, scale: float, height: Dim, width: Dim) -> list[Value | None]:
    # The second result is needed only for the gradient.
    return [_pool_regions("roi_pool", images, regions, height, width, scale=float(scale)), None]


@converts("dragonet::resized_argmax")
def resized_argmax(g: Builder, maps: Value, sizes: Value) -> Value:
    return g.emit("resized_argmax", maps.to(torch.float32), sizes)
