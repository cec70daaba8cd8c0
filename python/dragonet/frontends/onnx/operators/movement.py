"""Operators that move elements in a pattern which depends only on shapes."""

from collections.abc import Sequence
from typing import Any

import torch

from ...torch.builder import Dim, Size, UnsupportedError, Value, hint, larger, product, smaller
from ...torch.converters import movement as aten
from ..builder import FoldingBuilder
from ..nodes import Node, converts, padded
from ..shapes import broadcast
from ..sizes import divide_up, is_negative

# Exporters write a bound at least this large for "to the end", in 32 or in 64 bits.
_OPEN_END = 2**31 - 1


@converts("Identity", "OptionalGetElement")
def identity(g: FoldingBuilder, node: Node, x: Any) -> Any:
    return x


@converts("Reshape")
def reshape(g: FoldingBuilder, node: Node, x: Value, shape: Value) -> Value:
    sizes, total = g.dims(shape), product(x.shape)
    open_ones: list[Dim] = []  # For each size: 1 if it is -1, and otherwise 0.
    for axis, size in enumerate(sizes):
        is_read = not g.sizes.is_nonnegative(size)
        open_ones.append(is_negative(size) if is_read else 0)
        # A 0 means "copy the input's size", except in a size that was computed from a shape.
        if not node.get("allowzero", 0) and axis < x.rank and (size == 0 or is_read):
            sizes[axis] = size + x.shape[axis] * (1 - smaller(larger(size, -size), 1))
    if any(is_open != 0 for is_open in open_ones):
        known = product(size + is_open * 2 for size, is_open in zip(sizes, open_ones, strict=True))
        rest = total // (known if isinstance(known, int) or g.sizes.divides(known, total) else larger(known, 1))
        sizes = [size + is_open * (rest + 1) for size, is_open in zip(sizes, open_ones, strict=True)]
    return x.reshape(*sizes)


@converts("Flatten")
def flatten(g: FoldingBuilder, node: Node, x: Value) -> Value:
    axis = node.get("axis", 1)
    return x.reshape(product(x.shape[:axis]), product(x.shape[axis:]))


@converts("Squeeze")
def squeeze(g: FoldingBuilder, node: Node, x: Value, given: Value | None = None) -> Value:
    axes = node.axes(g, given)
    if not axes:
        axes = [axis for axis, size in enumerate(x.shape) if hint(size) == 1]
        for size in x.shape:
            if isinstance(size, Size):
                g.pinned(size.value.apply("eq", 1), "the choice of whether to drop a free axis")
    return x.squeeze(*axes)


@converts("Unsqueeze")
def unsqueeze(g: FoldingBuilder, node: Node, x: Value, given: Value | None = None) -> Value:
    axes, shape = node.axes(g, given) or [], x.shape
    for axis in sorted(axis % (x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return x.reshape(*shape)


@converts("Transpose")
def transpose(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return x.permute(*node.get("perm", reversed(range(x.rank))))


@converts("Expand")
def expand(g: FoldingBuilder, node: Node, x: Value, shape: Value) -> Value:
    return x.expand(*broadcast(g.sizes, x.shape, g.dims(shape, nonnegative=True)))


@converts("Tile")
def tile(g: FoldingBuilder, node: Node, x: Value, counts: Value) -> Value:
    return aten.repeat(g, x, g.dims(counts, nonnegative=True))


@converts("Concat")
def concat(g: FoldingBuilder, node: Node, *parts: Value) -> Value:
    axis = node.get("axis")
    kept = [part for part in parts if part.shape[axis] != 0] or parts[:1]
    return kept[0] if len(kept) == 1 else g.concat(kept, axis)


def _backward_end(g: FoldingBuilder, end: Dim) -> Dim:
    """ONNX Runtime reads the largest int32 or int64 as "to the end" in either direction, and exporters rely on it."""
    if isinstance(end, Size) and g.sizes.is_nonnegative(end):
        return end
    given = g.tensor(end, torch.int64)
    is_open = given.apply("eq", _OPEN_END) | given.apply("eq", 2**63 - 1)
    return g.dims(g.where(is_open, -_OPEN_END, given, torch.int64))[0]


def _sliced(g: FoldingBuilder, x: Value, axis: int, start: Dim, end: Dim, step: int) -> Value:
    size = x.shape[axis]

    def inside(index: Dim, low: Dim, high: Dim) -> Dim:
        if isinstance(index, int) and abs(index) >= _OPEN_END:
            return high if index > 0 else low
        return smaller(larger(index + size * is_negative(index), low), high)

    if step > 0:
        first = inside(start, 0, size)
        length = divide_up(larger(inside(end, 0, size) - first, 0), step)
    else:
        first, end = inside(start, 0, size - 1), _backward_end(g, end)
        first, length = larger(first, 0), divide_up(larger(first - inside(end, -1, size - 1), 0), -step)
    is_whole = first == 0 and length == size and step > 0
    return x if is_whole else x.slice(axis, first, length, max(min(step, _OPEN_END), -_OPEN_END))


@converts("Slice")
def slice_(g: FoldingBuilder, node: Node, x: Value, *given: Value | None) -> Value:
    starts, ends, axes, steps = padded(given, 4)
    firsts, lasts = (g.dims(node.either(g, *pair) or g.vector([])) for pair in (("starts", starts), ("ends", ends)))
    strides = g.pinned(steps, "the step") if steps else [1] * len(firsts)
    for bounds in zip(node.axes(g, axes) or range(len(firsts)), firsts, lasts, strides, strict=True):
        x = _sliced(g, x, *bounds)
    return x


def _split(g: FoldingBuilder, x: Value, axis: int, lengths: Sequence[Dim]) -> list[Value]:
    if sum(lengths) != x.shape[axis]:
        whole = g.tensor(sum(lengths), torch.int64).apply("eq", x.shape[axis])
        g.expect(whole, f"the parts of {g.module} must add up to the size of its axis")
    return aten.split(g, x, lengths, axis)


@converts("Split")
def split(g: FoldingBuilder, node: Node, x: Value, given: Value | None = None) -> list[Value]:
    axis, count, given = node.get("axis", 0), len(node.outputs), node.either(g, "split", given)
    if given:
        return _split(g, x, axis, g.dims(given, nonnegative=True))
    each = divide_up(x.shape[axis], count)
    return _split(g, x, axis, [*[each] * (count - 1), x.shape[axis] - each * (count - 1)])


@converts("Pad")
def pad(g: FoldingBuilder, node: Node, x: Value, *given: Value | None) -> Value:
    pads, fill, chosen = padded(given, 3)
    amounts, mode = g.dims(node.either(g, "pads", pads) or g.vector([])), node.get("mode", "constant")
    axes = [x.axis(axis) for axis in node.axes(g, chosen) or range(x.rank)]
    sides = {axis: (amounts[i], amounts[i + len(axes)]) for i, axis in enumerate(axes)}
    if mode == "constant":
        fill = node.either(g, "value", fill)
        value = (
            0 if not fill or fill.hints == [0] else fill.reshape() if fill.constant is None else fill.constant.item()
        )
        return aten.constant_pad(g, x, _from_last(x, sides), value)
    for axis, (before, after) in sides.items():
        # Negative amounts crop before anything is mirrored or repeated.
        if not (g.sizes.is_nonnegative(before) and g.sizes.is_nonnegative(after)):
            x = x.slice(axis, larger(-before, 0), x.shape[axis] + smaller(before, 0) + smaller(after, 0))
            sides[axis] = larger(before, 0), larger(after, 0)
    fits = all(hint(amount) < x.hints[axis] for axis in sides for amount in sides[axis])
    if mode == "edge" or (mode == "reflect" and fits):
        return (aten.replication_pad if mode == "edge" else aten.reflection_pad)(g, x, _from_last(x, sides))
    for axis, (before, after) in sides.items():
        size = x.shape[axis]
        period = size if mode == "wrap" else larger(size * 2 - 2, 1)
        places = (g.iota(before + size + after) - before).apply("remainder", period)
        if (before, after) != (0, 0):
            x = x.take(
                axis, places if mode == "wrap" else places.apply("minimum", g.tensor(period, torch.int64) - places)
            )
    return x


def _from_last(x: Value, sides: dict[int, tuple[Dim, Dim]]) -> list[Dim]:
    return [amount for axis in reversed(range(x.rank)) for amount in sides.get(axis, (0, 0))]


@converts("DepthToSpace")
def depth_to_space(g: FoldingBuilder, node: Node, x: Value) -> Value:
    (batch, channels, height, width), block = x.shape, node.get("blocksize")
    depth = channels // (block * block)
    if node.get("mode", "DCR") == "DCR":
        x = x.reshape(batch, block, block, depth, height, width).permute(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, depth, block, block, height, width).permute(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, depth, height * block, width * block)


@converts("SpaceToDepth")
def space_to_depth(g: FoldingBuilder, node: Node, x: Value) -> Value:
    (batch, channels, height, width), block = x.shape, node.get("blocksize")
    x = x.reshape(batch, channels, height // block, block, width // block, block)
    x = x.permute(0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else x.permute(0, 1, 3, 5, 2, 4)
    return x.reshape(batch, channels * block * block, height // block, width // block)


@converts("SplitToSequence")
def split_to_sequence(g: FoldingBuilder, node: Node, x: Value, given: Value | None = None) -> tuple[Value, ...]:
    axis = node.get("axis", 0)
    if given and given.rank:
        return tuple(_split(g, x, axis, g.dims(given, nonnegative=True)))
    (size,) = g.pinned(g.vector([x.shape[axis]]), "the length of the sequence")
    each = g.pinned(given, "the size of a part")[0] if given else 1
    parts = aten.split(g, x, [min(each, size - start) for start in range(0, size, each)], axis)
    return tuple(part if given or node.get("keepdims", 1) else part.squeeze(axis) for part in parts)


@converts("ConcatFromSequence")
def concat_from_sequence(g: FoldingBuilder, node: Node, parts: tuple[Value, ...]) -> Value:
    if not parts:
        raise UnsupportedError("its sequence is empty")
    axis = node.get("axis")
    return g.concat([part.unsqueeze(axis) if node.get("new_axis", 0) else part for part in parts], axis)


@converts("SequenceInsert")
def insert(g: FoldingBuilder, node: Node, parts: tuple[Value, ...], x: Value, place: Value | None = None) -> Any:
    at = g.pinned(place, "the position")[0] if place else len(parts)
    return (*parts[:at], x, *parts[at:])


@converts("SequenceErase")
def erase(g: FoldingBuilder, node: Node, parts: tuple[Value, ...], place: Value | None = None) -> Any:
    kept = list(parts)
    del kept[g.pinned(place, "the position")[0] if place else -1]
    return tuple(kept)


# A sequence is a tuple of values, and an optional is a value or None. Neither exists at run time.
converts("SequenceEmpty", "SequenceConstruct")(lambda g, node, *parts: parts)
converts("SequenceAt")(lambda g, node, parts, place: parts[g.pinned(place, "the position")[0]])
converts("SequenceLength")(lambda g, node, parts: g.tensor(len(parts), torch.int64))
converts("Optional")(lambda g, node, x=None: x)
converts("OptionalHasElement")(lambda g, node, x=None: g.tensor(x is not None, torch.bool))
