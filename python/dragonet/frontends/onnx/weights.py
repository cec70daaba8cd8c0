"""Handles weights with a zero point, as ONNX Runtime's tools write them for QNN. Dragonet's weights are symmetric."""

import torch

from ..torch.builder import Value
from .builder import FoldingBuilder

_LEAST, _MOST = -128, 127
_WARNING = (
    "The model's weights have zero points. To stay in integers, the channels whose values lie more than 127 from the "
    "zero point are quantized again, each with a new scale. Quantize with symmetric weights to keep them all exactly."
)


def symmetric(g: FoldingBuilder, weight: Value, channel_axis: int) -> Value:
    """For an accelerator, requantizes such a weight to fit symmetric int8.

    Most channels fit already, and do not change.
    """
    if weight not in g.asymmetric_scales or weight.constant is None or not g.findings.for_accelerator:
        return weight
    if weight.rank < 2:
        return weight
    rows = weight.constant.movedim(channel_axis, 0)
    given = g.asymmetric_scales[weight].expand_as(weight.constant).movedim(channel_axis, 0).flatten(1)
    if (given != given[:, :1]).any():
        return weight
    levels = (rows.flatten(1) / given).round()
    growth = torch.maximum(levels.amin(1) / _LEAST, levels.amax(1) / _MOST).clamp(min=1)[:, None]
    scales = given[:, :1] * growth
    if (growth > 1).any():
        g.findings.warnings[_WARNING] = None
    g.given_scales.append({"scales": scales.flatten().tolist(), "least": _LEAST, "most": _MOST})
    return g.constant(((levels / growth).round() * scales).reshape(rows.shape).movedim(0, channel_axis))
