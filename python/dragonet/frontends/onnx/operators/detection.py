"""The operators of object detectors."""

import torch

from ...torch.builder import UnsupportedError, Value
from ...torch.converters import detection as aten
from ..builder import FoldingBuilder
from ..nodes import Node, converts, padded
from .indexing import positions_of_true


def _columns(x: Value, count: int) -> list[Value]:
    return [x.slice(1, i, 1).squeeze(1) for i in range(count)]


@converts("NonMaxSuppression")
def suppress(g: FoldingBuilder, node: Node, boxes: Value, scores: Value, *limits: Value | None) -> Value:
    most, overlap, least = (item and item.reshape() for item in padded(limits, 3))
    candidates = positions_of_true(g, scores.apply("gt", least) if least else g.full(scores.shape, True, torch.bool))
    image, kind, box = _columns(candidates, 3)
    a, b = (g.emit("gather_points", boxes, image, box).slice(1, start, 2) for start in (0, 2))
    corners = (
        [a - b / 2, a + b / 2] if node.get("center_point_box", 0) else [a.apply("minimum", b), a.apply("maximum", b)]
    )
    groups = image * scores.shape[1] + kind
    threshold = g.pinned(overlap, "the threshold")[0] if overlap else 0.0
    ranked = g.emit("gather_points", scores, image, kind, box)
    limit = int(most.constant) if most and most.constant is not None else 0
    order = g.emit("nms", g.concat(corners, 1), ranked, groups, threshold=threshold, most_per_class=limit)
    kept = order.take(0, positions_of_true(g, order.apply("ge", 0)).squeeze(1))
    # The result is ordered by image and class, and keeps at most `most` of the best boxes in each.
    kept = kept.take(0, groups.take(0, kept).apply("argsort", count=kept.shape[0]))
    groups, places = groups.take(0, kept), g.iota(kept.shape[0])
    unset = g.full([scores.shape[0] * scores.shape[1]], kept.shape[0], torch.int64)
    ranks = places - g.emit("scatter_points", unset, places, groups, merge="amin").take(0, groups)
    return candidates.take(0, kept.take(0, positions_of_true(g, ranks.apply("lt", most or 0)).squeeze(1)))


@converts("RoiAlign")
def roi_align(g: FoldingBuilder, node: Node, images: Value, boxes: Value, numbers: Value) -> Value:
    if node.get("mode", "avg") != "avg":
        raise UnsupportedError("Dragonet supports only its mode 'avg'")
    regions = g.concat([numbers.to(boxes.dtype).unsqueeze(1), boxes], 1)
    aligned = node.opset >= 16 and node.get("coordinate_transformation_mode", "half_pixel") == "half_pixel"
    size, samples = (node.get("output_height", 1), node.get("output_width", 1)), node.get("sampling_ratio", 0)
    result: Value = aten.roi_align(g, images, regions, node.get("spatial_scale", 1.0), *size, samples, aligned)
    return result
