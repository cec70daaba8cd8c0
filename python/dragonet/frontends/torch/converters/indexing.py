"""Operators that read or write at indices which a tensor holds."""

from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, Operand, Size, Value, broadcast_shape, hint, product
from .registry import converts, in_fp32


def _count_true(mask: Value) -> Dim:
    if mask.constant is not None:
        return int(mask.constant.count_nonzero())
    if not mask.dynamic and 0 in mask.hints:
        return 0
    return Size(
        mask.to(torch.bool).apply("count_nonzero"), 2 if mask.example is None else int(mask.example.count_nonzero())
    )


@converts("nonzero")
def nonzero(g: Builder, x: Value) -> Value:
    count = _count_true(x)
    result = x.apply("nonzero", count=count)
    result.learn([count, x.rank])
    return result


@converts("embedding")
def embedding(g: Builder, table: Value, indices: Value, *training: Any) -> Value:
    return table.take(0, indices)


@converts("index_select")
def index_select(g: Builder, x: Value, axis: int, indices: Value) -> Value:
    return x.at_least_1d().take(axis, indices.at_least_1d()) if x.rank else x.reshape(1).take(0, indices).reshape()


@converts("gather")
def gather(g: Builder, x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    if not indices.dynamic and 0 in indices.hints:
        return g.full(indices.shape, 0, g.dtype)
    picked = g.emit("gather_elements", x.at_least_1d(), indices.at_least_1d().as_indices(), axis=x.axis(axis))
    return picked if indices.rank else picked.reshape()


class _Points:
    """NumPy's advanced indexing, with the indexed axes brought to the front."""

    def __init__(self, g: Builder, x: Value, indices: Sequence[Value | None]) -> None:
        by_axis: list[Value | None] = []
        for index in indices:
            if index is not None and index.dtype in (torch.bool, torch.uint8):
                places = nonzero(g, index)
                by_axis += [places.slice(1, i, 1).squeeze(1) for i in range(index.rank)]
            else:
                by_axis.append(index)
        self.axes = [axis for axis, index in enumerate(by_axis) if index is not None]
        given = [index.as_indices() for index in by_axis if index is not None]
        self.shape = broadcast_shape(*(index.shape for index in given))
        self.indices = [index.expand(*self.shape) for index in given]
        others = [axis for axis in range(x.rank) if axis not in self.axes]
        self.order = self.axes + others
        self.rest = [x.shape[axis] for axis in others]
        # Adjacent indexed axes are replaced in place. If they are not adjacent, their result comes first.
        neighbours = self.axes == list(range(self.axes[0], self.axes[-1] + 1))
        count, ahead = len(self.shape), self.axes[0] if neighbours else 0
        self.result_order = [*range(count, count + ahead), *range(count), *range(count + ahead, count + len(others))]


def _inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(g: Builder, x: Value, indices: Sequence[Value | None]) -> Value:
    points = _Points(g, x, indices)
    if len(points.axes) == 1:
        return x.take(points.axes[0], points.indices[0], wrap=True)
    return g.emit("gather_points", x.permute(*points.order), *points.indices).permute(*points.result_order)


@converts("index_put", "_unsafe_index_put")
def index_put(g: Builder, x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    values = values.to(x.dtype)
    given = [(axis, index) for axis, index in enumerate(indices) if index is not None]
    if len(given) == 1 and given[0][1].dtype == torch.bool and all(size == 1 for size in values.shape):
        # x[mask] = number does not need the count of true elements, so all shapes stay fixed.
        axis, mask = given[0]
        mask = mask.reshape(*mask.shape, *[1] * (x.rank - axis - mask.rank))
        return g.where(mask, x + values.reshape() if accumulate else values.reshape(), x, x.dtype)
    points = _Points(g, x, indices)
    front_first = points.shape + points.rest
    values = values.reshape(*values.shape[max(values.rank - len(front_first), 0) :])
    values = values.expand(*(front_first[axis] for axis in points.result_order)).permute(*_inverse(points.result_order))
    merge = "sum" if accumulate else "replace"
    return g.emit("scatter_points", x.permute(*points.order), values, *points.indices, merge=merge).permute(
        *_inverse(points.order)
    )


@converts("masked_select")
def masked_select(g: Builder, x: Value, mask: Value) -> Value:
    shape = broadcast_shape(x.shape, mask.shape)
    flat = mask.expand(*shape).flatten()
    if mask.example is not None:
        flat.example = mask.example.expand([hint(size) for size in shape])
    return x.expand(*shape).flatten().take(0, nonzero(g, flat).squeeze(1))


@converts("put")
def put(g: Builder, x: Value, indices: Value, values: Value, accumulate: bool) -> Value:
    merge = "sum" if accumulate else "replace"
    return g.emit("scatter_points", x.flatten(), values.flatten(), indices.flatten(), merge=merge).reshape(*x.shape)


def _scatter(g: Builder, x: Value, axis: int, indices: Value, source: Operand, merge: str) -> Value:
    if not indices.dynamic and 0 in indices.hints:
        return x
    indices = indices.at_least_1d().as_indices()
    values = g.tensor(source, x.dtype)
    for along, size in enumerate(indices.shape if values.rank else []):
        values = values if values.shape[along] == size else values.slice(along, 0, size)
    result = g.emit(
        "scatter_elements", x.at_least_1d(), values.expand(*indices.shape), indices, axis=x.axis(axis), merge=merge
    )
    return result if x.rank else result.reshape()


@converts("scatter")
def scatter(g: Builder, x: Value, axis: int, indices: Value, source: Operand, reduce: str | None = None) -> Value:
    return _scatter(g, x, axis, indices, source, {None: "replace", "add": "sum", "multiply": "prod"}[reduce])


@converts("scatter_add")
@in_fp32
def scatter_add(g: Builder, x: Value, axis: int, indices: Value, source: Value) -> Value:
    return _scatter(g, x, axis, indices, source, "sum")


@converts("scatter_reduce.two")
@in_fp32
def scatter_reduce(
    g: Builder, x: Value, axis: int, indices: Value, source: Value, reduce: str, include_self: bool
) -> Value:
    if not include_self:
        # For amax and amin, starting from one of the scattered values is as good as starting from the identity.
        x = _scatter(g, x, axis, indices, {"sum": 0, "mean": 0, "prod": 1}.get(reduce, source), "replace")
    result = _scatter(g, x, axis, indices, source, "sum" if reduce == "mean" else reduce)
    if reduce != "mean":
        return result
    counts = _scatter(g, g.full(x.shape, int(include_self), torch.int64), axis, indices, 1, "sum").apply("maximum", 1)
    return result.apply("div" if x.dtype.is_floating_point else "floor_div", counts)


@converts("index_reduce")
def index_reduce(
    g: Builder, x: Value, axis: int, indices: Value, source: Value, reduce: str, include_self: bool
) -> Any:
    along = [product(indices.shape) if i == x.axis(axis) else 1 for i in range(source.rank)]
    return scatter_reduce(g, x, axis, indices.reshape(*along).expand(*source.shape), source, reduce, include_self)


@converts("masked_scatter")
def masked_scatter(g: Builder, x: Value, mask: Value, source: Value) -> Value:
    shape = broadcast_shape(x.shape, mask.shape)
    mask = mask.expand(*shape).flatten()
    # Index 0 is a dummy for the elements that stay unchanged. A source that is too short gives an index error.
    places = mask.to(torch.int64).apply("cumsum", axis=0) * mask
    taken = g.concat([g.full([1], 0, x.dtype), source.flatten()], 0).take(0, places)
    return g.where(mask, taken, x.expand(*shape).flatten(), x.dtype).reshape(*shape)


@converts("searchsorted.Tensor", "searchsorted.Scalar")
def searchsorted(
    g: Builder, edges: Value, x: Operand, out_int32: bool, right: bool, side: str | None, sorter: Value | None
) -> Value:
    # The result is the number of edges below each value, which does not depend on their order. So `sorter` is unused.
    dtype = torch.promote_types(edges.dtype, x.dtype if isinstance(x, Value) else torch.float64)
    values = g.tensor(x, dtype).unsqueeze(-1)
    edges = edges.to(dtype) if edges.rank == 1 else edges.to(dtype).unsqueeze(-2)
    above = edges.apply("gt" if right or side == "right" else "ge", values)
    return above.apply("logical_not").to(torch.int64).reduce("sum", -1).squeeze(-1)


@converts("bucketize")
def bucketize(g: Builder, x: Operand, edges: Value, out_int32: bool, right: bool) -> Value:
    return searchsorted(g, edges, x, out_int32, right, None, None)


@converts("repeat_interleave.Tensor")
def repeat_positions(g: Builder, counts: Value, total: Dim | None) -> Value:
    ends = counts.to(torch.int64).apply("cumsum", axis=0)
    if total is None and counts.constant is not None:
        total = int(counts.constant.sum())
    if total is None:
        total = Size(counts.to(torch.int64).reduce("sum", 0).reshape(), 2 if g.example is None else len(g.example))
    # Each output is the number of runs that have ended at or before its position.
    marks = g.emit(
        "scatter_points", g.full([total + 1], 0, torch.int64), g.full(ends.shape, 1, torch.int64), ends, merge="sum"
    )
    return marks.apply("cumsum", axis=0).slice(0, 0, total)


@converts("_embedding_bag", "_embedding_bag_forward_only")
@in_fp32
def embedding_bag(
    g: Builder,
    table: Value,
    indices: Value,
    offsets: Value,
    scale_by_frequency: bool,
    mode: int,
    sparse: bool,
    weights: Value | None,
    include_last_offset: bool,
    padding_index: int,
) -> list[Value | None]:
    count, width = indices.shape[0], table.shape[1]
    bags = offsets.shape[0] - int(include_last_offset)
    starts = g.emit(
        "scatter_points",
        g.full([count + 1], 0, torch.int64),
        g.full(offsets.shape, 1, torch.int64),
        offsets,
        merge="sum",
    )
    bag_of = starts.apply("cumsum", axis=0).slice(0, 0, count) - 1
    # Indices that belong to no bag go to an extra bag, which is dropped.
    bag_of = g.where(indices.apply("eq", padding_index) | bag_of.apply("lt", 0), bags, bag_of, torch.int64)
    rows = table.take(0, indices)
    rows = rows if weights is None else rows * weights.unsqueeze(1)
    result = g.full([bags + 1, width], 0, table.dtype)
    if mode == 2:
        result = g.emit("scatter_points", result, rows, bag_of)
    result = g.emit("scatter_points", result, rows, bag_of, merge="amax" if mode == 2 else "sum")
    if mode == 1:
        sizes = g.emit(
            "scatter_points", g.full([bags + 1], 0, torch.int64), g.full([count], 1, torch.int64), bag_of, merge="sum"
        )
        result = result / sizes.apply("maximum", 1).unsqueeze(1)
    # The other results are needed only for the gradient.
    return [result.slice(0, 0, bags), None, None, None]
