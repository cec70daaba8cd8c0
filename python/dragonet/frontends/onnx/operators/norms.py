"""Operators that normalise."""

from typing import Any

import torch

from ...torch.builder import UnsupportedError, Value, product
from ...torch.converters import layers as aten
from ...torch.converters import movement
from ..builder import FoldingBuilder
from ..nodes import MICROSOFT, Node, converts, padded
from .indexing import before_narrowing


def _normalized(
    g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value | None, epsilon: float
) -> list[Value]:
    """Returns the result and, except for an RMS norm, the mean and the inverse standard deviation."""
    shape = x.shape[x.axis(node.get("axis", -1)) :]
    # A weight or a bias may broadcast in any way. One that lacks the normalized shape is applied afterwards.
    inside = [item if item and item.shape == shape else None for item in (weight, bias)]
    inside[1] = inside[0] and inside[1]
    if "Simplified" in node.op or node.op == "RMSNormalization":
        results = [aten.rms_norm(g, x, shape, inside[0], epsilon)]
    else:
        results = aten.layer_norm(g, x, shape, *inside, epsilon)
    result = results[0] if inside[0] else results[0] * weight
    return [result + bias if bias and not inside[1] else result, *results[1:]]


@converts("LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
def layer_norm(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value | None = None) -> list[Value]:
    return _normalized(g, node, x, weight, bias, node.get("epsilon", 1e-5))


@converts(f"{MICROSOFT}SkipLayerNormalization", f"{MICROSOFT}SkipSimplifiedLayerNormalization")
def skip_layer_norm(
    g: FoldingBuilder, node: Node, x: Value, skip: Value, weight: Value, *biases: Value | None
) -> list[Value | None]:
    after, before = (*([None] if "Simplified" in node.op else []), *biases, None, None)[:2]
    total = (x + before if before else x) + skip
    result, *statistics = _normalized(g, node, total, weight, after, node.get("epsilon", 1e-12))
    return [result, *padded(statistics, 2), total]


@converts(f"{MICROSOFT}EmbedLayerNormalization")
def embed_layer_norm(g: FoldingBuilder, node: Node, ids: Any, segments: Value | None, *rest: Value) -> list[Value]:
    words, positions, kinds, weight, bias, *optional = rest
    ids, segments, mask, places = (item and before_narrowing(g, item) for item in padded([ids, segments, *optional], 4))
    total = words.take(0, ids) + (positions.take(0, places) if places else positions.slice(0, 0, ids.shape[1]))
    total = total + kinds.take(0, segments) if segments else total
    lengths = (
        mask.apply("eq", 1).to(torch.int32).reduce("sum", 1).squeeze(1)
        if mask
        else g.full(ids.shape[:1], 0, torch.int32)
    )
    return [_normalized(g, node, total, weight, bias, node.get("epsilon", 1e-12))[0], lengths, total]


@converts("BatchNormalization")
def batch_norm(g: FoldingBuilder, node: Node, x: Value, *parameters: Value) -> Value:
    if node.get("training_mode", 0):
        raise UnsupportedError("it is in training mode; export the model for inference")
    return x.apply("batch_norm", *parameters, epsilon=node.get("epsilon", 1e-5))


def _in_groups(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value, groups: int) -> Value:
    batch, channels, *pixels = x.shape
    result: Value = aten.group_norm(
        g, x, weight, bias, batch, channels, product(pixels), groups, node.get("epsilon", 1e-5)
    )[0]
    return result


@converts("InstanceNormalization")
def instance_norm(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    return _in_groups(g, node, x, weight, bias, weight.hints[0])


@converts("GroupNormalization")
def group_norm(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    groups = node.get("num_groups")
    if node.opset < 21:
        # Before opset 21 there is one parameter for each group, rather than for each channel.
        weight, bias = (item.unsqueeze(1).expand(groups, x.shape[1] // groups).flatten() for item in (weight, bias))
    return _in_groups(g, node, x, weight, bias, groups)


@converts(f"{MICROSOFT}GroupNorm")
def group_norm_with_silu(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value) -> Value:
    axis = -1 if node.get("channels_last", 1) else 1
    result = _in_groups(g, node, x.move(axis, 1), weight, bias, node.get("groups")).move(1, axis)
    return result.apply("silu") if node.get("activation") else result


@converts("LpNormalization")
def unit_length(g: FoldingBuilder, node: Node, x: Value) -> Value:
    axis = node.get("axis", -1)
    length = x.apply("abs").reduce("sum", axis) if node.get("p", 2) == 1 else (x * x).reduce("sum", axis).apply("sqrt")
    # A row of zeros stays zero.
    return x / length.apply("maximum", torch.finfo(x.dtype).tiny)


@converts("LRN")
def local_response(g: FoldingBuilder, node: Node, x: Value) -> Value:
    size = node.get("size")
    squares = movement.constant_pad(g, x * x, [*[0, 0] * (x.rank - 2), (size - 1) // 2, size // 2], 0)
    first, *others = (squares.slice(1, start, x.shape[1]) for start in range(size))
    divisor: Value = sum(others, first) * (node.get("alpha", 1e-4) / size) + node.get("bias", 1.0)
    return x / divisor.apply("pow", node.get("beta", 0.75))
