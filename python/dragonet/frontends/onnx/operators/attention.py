"""Fused attention: ONNX's operator, and those that ONNX Runtime's optimizer produces."""

from collections.abc import Sequence
from typing import Any

import torch

from ...torch.builder import Dim, UnsupportedError, Value, larger
from ...torch.converters import layers as aten
from ...torch.converters import movement
from ..builder import FoldingBuilder
from ..nodes import MICROSOFT, Node, converts, padded
from .creation import diagonal_offsets
from .quantized import scaled_matmul


def _by_head(x: Value, heads: int) -> Value:
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).permute(0, 2, 1, 3) if x.rank == 3 else x


def _joined_heads(x: Value) -> Value:
    batch, heads, length, depth = x.shape
    return x.permute(0, 2, 1, 3).reshape(batch, length, heads * depth)


def _refuse(**parts: Any) -> None:
    if given := [name for name, part in parts.items() if part]:
        raise UnsupportedError(f"Dragonet does not support it with {given[0]}")


@converts("Attention")
def attention(
    g: FoldingBuilder, node: Node, q: Value, k: Value, v: Value, mask: Value | None = None, *rest: Any
) -> Any:
    windows = [node.get(f"{side}_window_size", -1) for side in ("left", "right")]
    is_padded = mask is not None and mask.hints[-1:] != k.hints[-2:-1]
    if any(rest) or node.gives(1, 2, 3) or node.get("softcap", 0) or windows != [-1, -1] or is_padded:
        return NotImplemented
    heads, key_heads = node.get("q_num_heads", 1), node.get("kv_num_heads", 1)
    operands = _by_head(q, heads), _by_head(k, key_heads), _by_head(v, key_heads)
    result = aten.attention(g, *operands, mask, 0, bool(node.get("is_causal", 0)), node.get("scale", None), True)
    return _joined_heads(result) if q.rank == 3 else result


def _padding_mask(g: FoldingBuilder, node: Node, given: Value, batch: Dim, keys: Dim) -> Value:
    """Returns an additive mask, from each sequence's length or from a mask with zeros for the hidden keys."""
    if given.rank == 1:
        _refuse(**{"a mask of starts and ends": given.hints[0] != g.computed(g.vector([batch]))[0]})
        given = g.iota(keys).apply("lt", given.unsqueeze(1))
    _refuse(**{"a mask of four axes": given.rank > 3})
    added = g.where(given, 0, node.get("mask_filter_value", -10000.0), torch.float32)
    return added.unsqueeze(1) if given.rank == 3 else added.unsqueeze(1).unsqueeze(1)


def _attend(
    g: FoldingBuilder,
    node: Node,
    parts: Sequence[Value],
    past: Sequence[Value],
    padding: Value | None,
    bias: Value | None,
) -> list[Value]:
    """Returns the result, and the keys and values including the past ones."""
    q, k, v = (_by_head(part, node.get("num_heads")) for part in parts)
    if past:
        k, v = (g.concat(pair, 2) for pair in zip(past, (k, v), strict=True))
    masks = [bias] if bias else []
    if padding:
        masks.append(_padding_mask(g, node, padding, q.shape[0], k.shape[2]))
    if node.get("unidirectional", 0):
        is_ahead = diagonal_offsets(g, q.shape[2], k.shape[2]).apply("gt", past[0].shape[2] if past else 0)
        masks.append(g.where(is_ahead, torch.finfo(torch.float32).min, 0, torch.float32))
    mask = sum(masks[1:], masks[0]) if masks else None
    return [_joined_heads(aten.attention(g, q, k, v, mask, 0, False, node.get("scale", 0) or None, False)), k, v]


def _of_projection(g: FoldingBuilder, node: Node, projected: Value, padding: Any, past: Any, bias: Any) -> list[Value]:
    _refuse(do_rotary=node.get("do_rotary", 0), past_present_share_buffer=node.get("past_present_share_buffer", 0))
    widths = node.get("qkv_hidden_sizes", None) or [projected.shape[2] // 3] * 3
    parts = [projected.slice(2, sum(widths[:i]), widths[i]) for i in range(3)]
    earlier = [past.slice(0, i, 1).squeeze(0) for i in range(2)] if past else []
    result, *present = _attend(g, node, parts, earlier, padding, bias)
    return [result, g.concat([item.unsqueeze(0) for item in present], 0)] if node.gives(1) else [result]


@converts(f"{MICROSOFT}Attention")
def projected_attention(g: FoldingBuilder, node: Node, x: Value, weight: Value, *optional: Any) -> list[Value]:
    bias, padding, past, added = padded(optional, 4)
    return _of_projection(g, node, aten.linear(g, x, weight.permute(1, 0), bias), padding, past, added)


@converts(f"{MICROSOFT}QAttention")
def quantized_attention(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value, *rest: Any) -> list[Value]:
    x_scale, weight_scale, padding, x_zero, weight_zero, past = padded(rest, 6)
    projected = scaled_matmul(g, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _of_projection(g, node, projected, padding, past, None)


@converts(f"{MICROSOFT}MultiHeadAttention")
def multi_head_attention(g: FoldingBuilder, node: Node, *inputs: Any) -> list[Value]:
    q, k, v, bias, padding, added, past_key, past_value, *shared = padded(inputs, 10)
    _refuse(**{"packed inputs": not (k and v), "past_sequence_length": any(shared)})
    parts, start = [q, k, v], 0
    for i, part in enumerate(parts if bias else []):
        if part.rank == 3:
            parts[i], start = part + bias.slice(0, start, part.shape[2]), start + part.shape[2]
    return _attend(g, node, parts, [past_key, past_value] if past_key else [], padding, added)


def _rotated(g: FoldingBuilder, heads: Value, positions: Value, tables: Sequence[Value], interleaved: bool) -> Value:
    half = tables[0].hints[-1]
    cos, sin = (table.take(0, positions).unsqueeze(1) for table in tables)
    if interleaved:
        a, b = (heads.slice(3, start, half, 2) for start in (0, 1))
        pairs = g.concat([(a * cos - b * sin).unsqueeze(4), (b * cos + a * sin).unsqueeze(4)], 4)
        parts = [pairs.reshape(*heads.shape[:3], 2 * half)]
    else:
        a, b = (heads.slice(3, start, half) for start in (0, half))
        parts = [a * cos - b * sin, b * cos + a * sin]
    rest = heads.shape[3] - 2 * half
    return g.concat([*parts, *([heads.slice(3, 2 * half, rest)] if rest != 0 else [])], 3)


@converts(f"{MICROSOFT}RotaryEmbedding")
def rotary(g: FoldingBuilder, node: Node, x: Value, positions: Value, *tables: Value) -> Value:
    _refuse(is_packed_batching=node.get("is_packed_batching", 0))
    heads = _by_head(x, node.get("num_heads", 0) or x.hints[-1] // (2 * tables[0].hints[-1]))
    if positions.rank < 2:
        positions = (positions + g.iota(heads.shape[2])).unsqueeze(0)
    result = _rotated(g, heads, positions, tables, node.get("interleaved", 0))
    return _joined_heads(result) if x.rank == 3 else result


@converts(f"{MICROSOFT}GroupQueryAttention")
def grouped_attention(g: FoldingBuilder, node: Node, *inputs: Any) -> list[Value]:
    q, k, v, past_key, past_value, last_positions, total, cos, sin, *others = padded(inputs, 16)
    settings = {name: node.get(name, 0) > 0 for name in ("softcap", "smooth_softmax", "kv_cache_bit_width")}
    _refuse(**settings, **{"inputs after sin_cache": any(others), "causal=0": not node.get("causal", 1)})
    heads, key_heads = node.get("num_heads"), node.get("kv_num_heads")
    if k:
        q, k, v = _by_head(q, heads), _by_head(k, key_heads), _by_head(v, key_heads)
    else:
        q, k, v = movement.split(g, _by_head(q, heads + 2 * key_heads), [heads, key_heads, key_heads], 1)
    length, ends = q.shape[2], last_positions.to(torch.int64).reshape(q.shape[0], 1) + 1
    # A first prompt may be padded at its end, but its positions still start at 0.
    positions = (ends - length).apply("maximum", 0) + g.iota(length)
    if node.get("do_rotary", 0):
        q, k = (_rotated(g, x, positions, (cos, sin), node.get("rotary_interleaved", 0)) for x in (q, k))
    (keys,) = g.dims(total, nonnegative=True)
    present = []
    for past, new in ((past_key, k), (past_value, v)):
        past = past or new.slice(2, 0, 0)
        room = movement.constant_pad(g, past, [0, 0, 0, larger(keys - past.shape[2], 0)], 0)
        places = positions.unsqueeze(1).unsqueeze(3).expand(*new.shape)
        present.append(g.emit("scatter_elements", room, new, places, axis=2))
    columns = g.iota(present[0].shape[2])
    age = positions.unsqueeze(2) - columns
    sees = age.apply("ge", 0).apply("bitwise_and", columns.apply("lt", ends.unsqueeze(2)))
    if node.get("local_window_size", -1) > 0:
        sees = sees.apply("bitwise_and", age.apply("lt", node.get("local_window_size")))
    result = aten.attention(
        g, q, present[0], present[1], sees.unsqueeze(1), 0, False, node.get("scale", 0) or None, True
    )
    return [_joined_heads(result), *present]
