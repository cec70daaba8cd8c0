"""Operators that combine, order or compare the elements along axes."""

import math
from collections.abc import Callable, Sequence

import torch

from ...torch.builder import Value, larger, product, smaller
from ...torch.converters import movement
from ...torch.converters import reductions as aten
from ..builder import FoldingBuilder
from ..nodes import Node, converts


def _never_empty(x: Value, axes: Sequence[int], fill: float) -> Value:
    """Pads each of these axes with one `fill` element if it is empty, as happens when nothing was detected."""
    for axis in axes:
        shape = x.shape
        shape[axis] = 1 - smaller(shape[axis], 1)
        x = x if shape[axis] == 0 else x.g.concat([x, x.g.full(shape, fill, x.dtype)], axis)
    return x


def _extreme(x: Value, axes: Sequence[int], largest: bool) -> Value:
    if x.dtype == torch.bool or x.dtype.is_floating_point:
        ends: tuple[float, float] = (False, True) if x.dtype == torch.bool else (-math.inf, math.inf)
    else:
        ends = torch.iinfo(x.dtype).min, torch.iinfo(x.dtype).max
    return _never_empty(x, axes, ends[not largest]).reduce("amax" if largest else "amin", *axes)


def _mean(x: Value, axes: Sequence[int]) -> Value:
    """As in ONNX Runtime, the mean of an empty tensor is 0."""
    count = product(x.shape[axis] for axis in axes)
    if not x.dtype.is_floating_point:
        return x.reduce("sum", *axes).apply("trunc_div", larger(count, 1))
    mean = x.reduce("mean", *axes)
    if isinstance(count, int) and count > 0:
        return mean
    return x.g.where(x.g.tensor(count, torch.int64).apply("gt", 0), mean, 0, x.dtype)


def _as_float(x: Value) -> Value:
    return x if x.dtype.is_floating_point else x.to(torch.float64)


def _log_sum_exp(x: Value, axes: Sequence[int]) -> Value:
    x.g.result = _as_float(x)
    return aten.logsumexp(x.g, _never_empty(_as_float(x), axes, -math.inf), axes, True) if axes else x


_REDUCTIONS: dict[str, Callable[[Value, Sequence[int]], Value]] = {
    "ReduceSum": lambda x, axes: x.reduce("sum", *axes),
    "ReduceProd": lambda x, axes: x.reduce("prod", *axes),
    "ReduceMean": _mean,
    "ReduceMax": lambda x, axes: _extreme(x, axes, largest=True),
    "ReduceMin": lambda x, axes: _extreme(x, axes, largest=False),
    "ReduceL1": lambda x, axes: x.apply("abs").reduce("sum", *axes),
    "ReduceL2": lambda x, axes: _as_float((x * x).reduce("sum", *axes)).apply("sqrt"),
    "ReduceSumSquare": lambda x, axes: (x * x).reduce("sum", *axes),
    "ReduceLogSum": lambda x, axes: _as_float(x.reduce("sum", *axes)).apply("log"),
    "ReduceLogSumExp": _log_sum_exp,
}


@converts(*_REDUCTIONS)
def reduce(g: FoldingBuilder, node: Node, x: Value, given: Value | None = None) -> Value:
    axes = node.axes(g, given) or ([] if node.get("noop_with_empty_axes", 0) else list(range(x.rank)))
    result = _REDUCTIONS[node.op](x, axes).to(x.dtype)
    return result if node.get("keepdims", 1) else result.squeeze(*axes)


@converts("ArgMax", "ArgMin")
def position(g: FoldingBuilder, node: Node, x: Value) -> Value:
    axis, op = x.axis(node.get("axis", 0)), node.op.lower()
    if node.get("select_last_index", 0):
        result = g.tensor(x.shape[axis] - 1, torch.int64) - movement.flip(g, x, [axis]).apply(op, axis=axis)
    else:
        result = x.apply(op, axis=axis)
    return result if node.get("keepdims", 1) else result.squeeze(axis)


@converts("CumSum", "CumProd", "LogCumSumExp")
def running(g: FoldingBuilder, node: Node, x: Value, given: Value | None = None) -> Value:
    axis = x.axis(g.pinned(given, "the axis")[0] if given else node.get("axis", 0))
    flipped = [axis] * node.get("reverse", 0)
    x = movement.flip(g, x, flipped)
    if node.get("exclusive", 0):
        amounts = [*[0, 0] * (x.rank - 1 - axis), 1, 0]
        x = movement.constant_pad(g, x, amounts, int(node.op == "CumProd")).slice(axis, 0, x.shape[axis])
    return movement.flip(g, x.apply(node.op.lower(), axis=axis), flipped)


@converts("TopK")
def top(g: FoldingBuilder, node: Node, x: Value, k: Value | None = None) -> list[Value]:
    count = g.dims(k, nonnegative=True)[0] if k else node.get("k")
    return list(aten.topk(g, x, count, node.get("axis", -1), bool(node.get("largest", 1)), True))


@converts("Softmax", "LogSoftmax", "Hardmax")
def softmax(g: FoldingBuilder, node: Node, x: Value) -> Value:
    # Before opset 13, these operators work on all axes from the given one on.
    axis = x.axis(node.get("axis", -1 if node.opset >= 13 else 1))
    rows = x if node.opset >= 13 else x.reshape(*x.shape[:axis], product(x.shape[axis:]))
    if node.op == "Hardmax":
        places = g.iota(rows.shape[axis]).reshape(rows.shape[axis], *[1] * (rows.rank - axis - 1))
        return rows.apply("argmax", axis=axis).apply("eq", places).to(x.dtype).reshape(*x.shape)
    return rows.apply("softmax" if node.op == "Softmax" else "log_softmax", axis=axis).reshape(*x.shape)
