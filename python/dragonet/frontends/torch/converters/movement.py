"""Operators that move elements in a pattern which does not depend on any tensor's values."""

from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, Size, UnsupportedError, Value, hint, larger, product, smaller
from .registry import converts, fixed, traced_input

# Export writes a bound at least this large for "to the end".
_OPEN_END = 2**62


@converts("alias", "clone", "detach", "detach_copy", "lift_fresh_copy", "lift_fresh", "prims::view_of", "prims::clone")
def identity(g: Builder, x: Value) -> Value:
    return x


@converts("view.default", "_unsafe_view", "view_copy.default")
def view(g: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    if -1 not in shape:
        return x.reshape(*shape)
    rest = product(x.shape) // product(size for size in shape if size != -1)
    return x.reshape(*(rest if size == -1 else size for size in shape))


@converts("unsqueeze")
def unsqueeze(g: Builder, x: Value, axis: int) -> Value:
    return x.unsqueeze(axis)


@converts("squeeze.dims", "prims::squeeze")
def squeeze(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    # Follow the traced shape: a dynamic axis stays, even in a run where its size is 1.
    traced = traced_input(g).shape
    return x.squeeze(*(axis for axis in axes if x.rank and isinstance(traced[axis], int) and traced[axis] == 1))


@converts("permute", "prims::transpose")
def permute(g: Builder, x: Value, order: Sequence[int]) -> Value:
    return x.permute(*order)


@converts("expand")
def expand(g: Builder, x: Value, shape: Sequence[Dim], implicit: bool) -> Value:
    old_shape = [1] * (len(shape) - x.rank) + x.shape
    return x.expand(*(kept if size == -1 else size for size, kept in zip(shape, old_shape, strict=True)))


@converts("prims::broadcast_in_dim")
def broadcast_in_dim(g: Builder, x: Value, shape: Sequence[Dim], axes: Sequence[int]) -> Value:
    by_axis = dict(zip(axes, x.shape, strict=True))
    return x.reshape(*(by_axis.get(axis, 1) for axis in range(len(shape)))).expand(*shape)


@converts("repeat")
def repeat(g: Builder, x: Value, counts: Sequence[Dim]) -> Value:
    x = x.reshape(*[1] * (len(counts) - x.rank), *x.shape)
    for axis, count in enumerate(counts):
        if count != 1:
            shape = x.shape
            outer, rest = product(shape[:axis]), product(shape[axis:])
            shape[axis] = shape[axis] * count
            x = x.reshape(outer, 1, rest).expand(outer, count, rest).reshape(*shape)
    return x


def from_front(index: Dim, size: Dim) -> Dim:
    """Resolves an index that may be negative, and so count from the end."""
    if isinstance(index, int):
        return index + size if index < 0 else index
    is_negative = index.value.apply("lt", 0)
    g = is_negative.g
    return Size(g.where(is_negative, index + size, index, torch.int64), hint(index) + hint(size) * (hint(index) < 0))


def _span(size: Dim, start: Dim | None, end: Dim | None, step: Dim) -> tuple[Dim, Dim]:
    """Returns the start and the length of a Python slice."""

    def inside(index: Dim) -> Dim:
        if isinstance(index, int) and index >= 0:
            return 0 if index == 0 else size if index >= _OPEN_END else smaller(index, size)
        return size if index is size else smaller(larger(from_front(index, size), 0), size)

    first = inside(0 if start is None else start)
    last = size if end is None else inside(end)
    return first, ((last if first == 0 else larger(last - first, 0)) + (step - 1)) // step


@converts("slice.Tensor")
def slice_(g: Builder, x: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    first, length = _span(x.shape[axis], start, end, step)
    return x if first == 0 and length == x.shape[axis] else x.slice(axis, first, length, step)


@converts("select.int")
def select(g: Builder, x: Value, axis: int, index: Dim) -> Value:
    if x.interleaves is not None and x.axis(axis) == x.rank - 1 and isinstance(index, int):
        return x.interleaves[index]
    return x.slice(axis, from_front(index, x.shape[axis]), 1).squeeze(axis)


@converts("split_with_sizes")
def split(g: Builder, x: Value, lengths: Sequence[Dim], axis: int) -> list[Value]:
    parts = []
    start: Dim = 0
    for length in lengths:
        parts.append(x.slice(axis, start, length))
        start = start + length
    return parts


@converts("slice_scatter")
def slice_scatter(g: Builder, x: Value, part: Value, axis: int, start: Dim | None, end: Dim | None, step: Dim) -> Value:
    shape = x.shape
    first, shape[axis] = _span(shape[axis], start, end, step)
    part = part.to(x.dtype)
    part = part if part.rank == x.rank and part.hints == [hint(size) for size in shape] else part.expand(*shape)
    return x.apply("write_slice", part, axis=x.axis(axis), start=first, step=step)


@converts("select_scatter")
def select_scatter(g: Builder, x: Value, part: Value, axis: int, index: Dim) -> Value:
    return x.apply("write_slice", part.unsqueeze(axis), axis=x.axis(axis), start=from_front(index, x.shape[axis]))


@converts("flip", "prims::rev")
def flip(g: Builder, x: Value, axes: Sequence[int]) -> Value:
    for axis in axes if x.rank else []:
        size = x.shape[axis]
        x = x.slice(axis, larger(size - 1, 0), size, -1)
    return x


@converts("cat.default")
def cat(g: Builder, parts: Sequence[Value], axis: int) -> Value:
    kept = [part.to(g.dtype) for part in parts if part.dynamic or 0 not in part.hints]
    # PyTorch lets an empty vector join tensors of any shape.
    kept = kept or [part.to(g.dtype) for part in parts if part.rank == g.result.ndim]
    return g.concat(kept, axis)


def _pad(x: Value, amounts: Sequence[Dim], mode: str, value: float = 0) -> Value:
    """`amounts` are PyTorch's (before, after) pairs, from the last axis backwards. A negative amount crops."""
    before = [0] * (x.rank - len(amounts) // 2) + list(amounts[-2::-2])
    after = [0] * (x.rank - len(amounts) // 2) + list(amounts[::-2])
    shape = x.shape
    if any(amount != 0 for amount in amounts):
        added = [[larger(amount, 0) for amount in side] for side in (before, after)]
        x = x.apply("pad", before=added[0], after=added[1], mode=mode, value=value)
    for axis, (front, back) in enumerate(zip(before, after, strict=True)):
        if any(isinstance(amount, Size) or amount < 0 for amount in (front, back)):
            x = x.slice(axis, larger(-front, 0), shape[axis] + front + back)
    return x


@converts("constant_pad_nd")
def constant_pad(g: Builder, x: Value, amounts: Sequence[Dim], value: Any) -> Value:
    if isinstance(value, int | float) and (float(value) == value or value != value):
        return _pad(x, amounts, "constant", float(value))
    inside = _pad(g.full(x.shape, True, torch.bool), amounts, "constant")
    return g.where(inside, _pad(x, amounts, "constant"), value, x.dtype)


@converts("reflection_pad1d", "reflection_pad2d", "reflection_pad3d")
def reflection_pad(g: Builder, x: Value, amounts: Sequence[Dim]) -> Value:
    return _pad(x, amounts, "reflect")


@converts("replication_pad1d", "replication_pad2d", "replication_pad3d")
def replication_pad(g: Builder, x: Value, amounts: Sequence[Dim]) -> Value:
    return _pad(x, amounts, "replicate")


@converts("diagonal.default")
def diagonal(g: Builder, x: Value, offset: int, first: int, second: int) -> Value:
    rows, columns = x.shape[first], x.shape[second]
    others = [axis for axis in range(x.rank) if axis not in (x.axis(first), x.axis(second))]
    flat = x.permute(*others, first, second).reshape(*(x.shape[axis] for axis in others), rows * columns)
    length = larger(smaller(rows + min(offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else columns * -offset
    return flat.slice(-1, smaller(start, rows * columns), length, columns + 1)


@converts("diagonal_scatter")
def diagonal_scatter(g: Builder, x: Value, part: Value, offset: int, first: int, second: int) -> Value:
    positions = diagonal(g, g.iota(product(x.shape)).reshape(*x.shape), offset, first, second)
    return g.emit("scatter_points", x.flatten(), part.to(x.dtype), positions).reshape(*x.shape)


@converts("unfold")
def unfold(g: Builder, x: Value, axis: int, size: Dim, step: Dim) -> Value:
    if not x.rank:
        return x.reshape(1).slice(0, 0, size)
    starts = g.iota((x.shape[axis] - size) // step + 1) * step
    return x.take(axis, starts.unsqueeze(1) + g.iota(size)).move(x.axis(axis) + 1, -1)


def _storage_positions(g: Builder, x: Value, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None) -> Value:
    """Returns the flat index in `x` of each element of a strided view, from the strides that export recorded."""
    traced = traced_input(g)
    sizes = [fixed(size, "a size") for size in (*shape, *strides, *traced.shape, *traced.stride())]
    layout = (sizes[: len(shape)], sizes[len(shape) : 2 * len(shape)])
    start = fixed(traced.storage_offset() if offset is None else offset, "an offset")

    def addresses(lengths: Sequence[int], steps: Sequence[int], first: int) -> torch.Tensor:
        grid = torch.tensor(first)
        for length, step in zip(lengths, steps, strict=True):
            grid = grid.unsqueeze(-1) + torch.arange(length) * step
        return grid

    held = addresses(traced.shape, traced.stride(), traced.storage_offset()).flatten()
    wanted = addresses(*layout, start)
    table = torch.full([1 + int(torch.cat([held, wanted.flatten(), torch.tensor([0])]).max())], -1)
    table[held] = torch.arange(len(held))
    if (table[wanted] < 0).any():
        raise UnsupportedError("it reads storage that lies outside its tensor")
    return g.constant(table[wanted])


@converts("as_strided", "prims::as_strided")
def as_strided(g: Builder, x: Value, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None) -> Value:
    positions = _storage_positions(g, x, shape, strides, offset)
    assert positions.constant is not None
    if torch.equal(positions.constant.flatten(), torch.arange(hint(product(x.hints)))):
        return x.reshape(*shape)
    return x.flatten().take(0, positions)


@converts("as_strided_scatter")
def as_strided_scatter(
    g: Builder, x: Value, part: Value, shape: Sequence[Dim], strides: Sequence[Dim], offset: Dim | None
) -> Value:
    positions = _storage_positions(g, x, shape, strides, offset)
    return g.emit("scatter_points", x.flatten(), part.to(x.dtype), positions).reshape(*x.shape)


@converts("resize")
def resize(g: Builder, x: Value, shape: Sequence[Dim]) -> Value:
    return _pad(x.flatten(), [0, product(shape) - product(x.shape)], "constant").reshape(*shape)
