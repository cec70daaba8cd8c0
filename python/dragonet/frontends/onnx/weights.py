"""Weights with a zero point, as ONNX Runtime's tools write them for QNN. Dragonet's integer layers have none."""

import torch

from ..torch.builder import Value
from .builder import FoldingBuilder

_LEAST, _MOST = -128, 127
_CAUTION = (
    "The model's weights have zero points. To stay on integers, the channels that reach beyond 127 steps from zero are "
    "rounded again, to a step of their own. Quantize with symmetric weights to keep them all exactly."
)


def symmetric(g: FoldingBuilder, weight: Value, channel_axis: int) -> Value:
    """For an accelerator, such a weight on steps that fit int8. Most channels already do, and stay as they are."""
    if weight not in g.uneven_steps or weight.constant is None or not g.findings.for_accelerator:
        return weight
    if weight.rank < 2:
        return weight
    rows = weight.constant.movedim(channel_axis, 0)
    given = g.uneven_steps[weight].expand_as(weight.constant).movedim(channel_axis, 0).flatten(1)
    if (given != given[:, :1]).any():
        return weight
    steps = (rows.flatten(1) / given).round()
    growth = torch.maximum(steps.amin(1) / _LEAST, steps.amax(1) / _MOST).clamp(min=1)[:, None]
    scales = given[:, :1] * growth
    if (growth > 1).any():
        g.findings.cautions[_CAUTION] = None
    g.given_scales.append({"scales": scales.flatten().tolist(), "least": _LEAST, "most": _MOST})
    return g.constant(((steps / growth).round() * scales).reshape(rows.shape).movedim(0, channel_axis))
