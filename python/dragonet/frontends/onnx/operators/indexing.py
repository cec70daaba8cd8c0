"""Operators that read or write at indices which a tensor holds. A negative index counts from the end."""

import torch

from ...torch.builder import Dim, UnsupportedError, Value, product
from ...torch.converters import movement
from ..builder import FoldingBuilder
from ..nodes import Node, converts

_MERGES = {"none": "replace", "add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "sum"}


def _from_front(g: FoldingBuilder, indices: Value, size: Dim) -> Value:
    indices = indices.to(torch.int64)
    return g.where(indices.apply("lt", 0), indices + size, indices, torch.int64)


def before_narrowing(g: FoldingBuilder, indices: Value) -> Value:
    """Undoes the cast of token ids to int32 that converters add. An NPU takes int64 ids, but no cast that may wrap."""
    cast = g.made_by(indices, "cast")
    return cast.inputs[0] if cast and (cast.inputs[0].dtype, indices.dtype) == (torch.int64, torch.int32) else indices


def positions_of_true(g: FoldingBuilder, x: Value) -> Value:
    """Returns the coordinates of the nonzero elements, as [count, rank]."""
    return x.apply("nonzero", count=g.dims(x.apply("count_nonzero"), nonnegative=True)[0])


@converts("NonZero")
def nonzero(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return positions_of_true(g, x.at_least_1d()).permute(1, 0)


@converts("Compress")
def compress(g: FoldingBuilder, node: Node, x: Value, condition: Value) -> Value:
    x = x if "axis" in node.attributes else x.flatten()
    return x.take(node.get("axis", 0), positions_of_true(g, condition).squeeze(1))


@converts("Gather")
def gather(g: FoldingBuilder, node: Node, x: Value, indices: Value) -> Value:
    axis, indices = node.get("axis", 0), before_narrowing(g, indices)
    if indices.constant is not None and not indices.rank:
        return movement.select(g, x, axis, int(indices.constant))
    # An NPU copies the whole embedding table if it has to wrap the indices. So there, negative token ids are refused.
    is_embedding = g.findings.for_accelerator and x.constant is not None and x.rank == 2 and x.axis(axis) == 0
    is_settled = indices.constant is not None or (is_embedding and indices not in g.steps)
    return x.take(axis, indices, wrap=not is_settled or bool((g.computed(indices) < 0).any()))


@converts("GatherElements")
def gather_elements(g: FoldingBuilder, node: Node, x: Value, indices: Value) -> Value:
    axis = x.axis(node.get("axis", 0))
    return g.emit("gather_elements", x, _from_front(g, indices, x.shape[axis]), axis=axis)


def _coordinates(g: FoldingBuilder, indices: Value) -> list[Value]:
    (count,) = g.pinned(g.vector(indices.shape[-1:]), "the number of indexed axes")
    return [indices.as_indices().slice(-1, i, 1).squeeze(-1) for i in range(count)]


@converts("GatherND")
def gather_points(g: FoldingBuilder, node: Node, x: Value, indices: Value) -> Value:
    shape, coordinates = indices.shape[:-1], _coordinates(g, indices)
    batches = [
        g.iota(shape[axis]).reshape(shape[axis], *[1] * (len(shape) - axis - 1)).expand(*shape)
        for axis in range(node.get("batch_dims", 0))
    ]
    return g.emit("gather_points", x, *batches, *(item.to(torch.int64) for item in coordinates))


def _scatter(
    g: FoldingBuilder, node: Node, op: str, x: Value, values: Value, *places: Value, **attributes: int
) -> Value:
    reduction = node.get("reduction", "none")
    result = g.emit(op, x, values, *places, merge=_MERGES[reduction], **attributes)
    if reduction != "mean":
        return result
    if not x.dtype.is_floating_point:
        raise UnsupportedError("Dragonet supports the reduction 'mean' only for floats")
    ones = (g.full(item.shape, 1, x.dtype) for item in (x, values))
    counts = g.emit(op, *ones, *places, merge="sum", **attributes)
    return result / counts


@converts("Scatter", "ScatterElements")
def scatter_elements(g: FoldingBuilder, node: Node, x: Value, indices: Value, values: Value) -> Value:
    axis = x.axis(node.get("axis", 0))
    return _scatter(g, node, "scatter_elements", x, values, _from_front(g, indices, x.shape[axis]), axis=axis)


@converts("ScatterND")
def scatter_points(g: FoldingBuilder, node: Node, x: Value, indices: Value, values: Value) -> Value:
    places = _coordinates(g, indices)
    return _scatter(g, node, "scatter_points", x, values, *places) if places else values.reshape(*x.shape)


@converts("TensorScatter")
def write_rows(g: FoldingBuilder, node: Node, cache: Value, rows: Value, starts: Value | None = None) -> Value:
    axis = cache.axis(node.get("axis", -2))
    places = g.iota(rows.shape[axis]).reshape(rows.shape[axis], *[1] * (rows.rank - axis - 1))
    if starts:
        places = places + starts.reshape(rows.shape[0], *[1] * (rows.rank - 1))
    if node.get("mode", "linear") == "circular":
        places = places.apply("remainder", cache.shape[axis])
    return g.emit("scatter_elements", cache, rows, places.expand(*rows.shape), axis=axis)


def reversed_within(g: FoldingBuilder, x: Value, lengths: Value) -> Value:
    """Reverses the first `lengths` steps of each sequence in `x`, which is [time, batch, ...]."""
    times, lengths = g.iota(x.shape[0]).unsqueeze(1), lengths.to(torch.int64)
    places = g.where(times.apply("lt", lengths), lengths - 1 - times, times, torch.int64)
    return g.emit("gather_elements", x, places.reshape(*places.shape, *[1] * (x.rank - 2)).expand(*x.shape), axis=0)


@converts("ReverseSequence")
def reverse_sequence(g: FoldingBuilder, node: Node, x: Value, lengths: Value) -> Value:
    time = node.get("time_axis", 0)
    return reversed_within(g, x.move(time, 0), lengths).move(0, time)


@converts("Unique")
def unique(g: FoldingBuilder, node: Node, x: Value) -> list[Value]:
    axis = node.get("axis", None)
    rows = x.flatten() if axis is None else x.move(axis, 0)
    count, width = rows.shape[0], product(rows.shape[1:])
    if not isinstance(width, int):
        raise UnsupportedError("the size of the slices that it compares cannot be dynamic")
    table, order = rows.reshape(count, width), g.iota(count)
    # Stable sorts from the last column to the first put the rows in lexicographic order.
    for column in reversed(range(width)):
        order = order.take(0, table.slice(1, column, 1).squeeze(1).take(0, order).apply("argsort", count=count))
    ordered, places = table.take(0, order), g.iota(count)
    differs = ordered.apply("ne", ordered.take(0, (places - 1).apply("maximum", 0))).reduce("sum", 1).squeeze(1)
    is_first = differs | places.apply("eq", 0)
    firsts = order.take(0, positions_of_true(g, is_first).squeeze(1))
    groups = is_first.to(torch.int64).apply("cumsum", axis=0) - 1
    if not node.get("sorted", 1):
        by_place = firsts.apply("argsort", count=firsts.shape[0])
        firsts, groups = firsts.take(0, by_place), by_place.apply("argsort", count=firsts.shape[0]).take(0, groups)
    inverse = g.emit("scatter_points", places, groups, order)
    zeros, ones = g.full(firsts.shape, 0, torch.int64), g.full([count], 1, torch.int64)
    counts = g.emit("scatter_points", zeros, ones, groups, merge="sum")
    return [rows.take(0, firsts).move(0, axis or 0), firsts, inverse, counts]
