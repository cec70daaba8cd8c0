"""Operators that combine, order or compare the elements along axes."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, Value, product
from ..complex_values import squared_magnitude
from .registry import converts, fixed, in_fp32

Axes = int | Sequence[int] | None


def _axes(x: Value, axes: Axes) -> Sequence[int]:
    """Returns the axes to reduce. None or an empty list means all of them."""
    return [axes] if isinstance(axes, int) else axes or range(x.rank)


def _reduced(x: Value, op: str, axes: Axes, keep: bool) -> Value:
    return _shaped(x.reduce(op, *_axes(x, axes)), x, axes, keep)


def _shaped(result: Value, x: Value, axes: Axes, keep: bool) -> Value:
    """Drops the reduced axes from `result`, unless `keep` is set."""
    dropped = {x.axis(axis) for axis in _axes(x, axes)}
    return result if keep else result.reshape(*(size for axis, size in enumerate(x.shape) if axis not in dropped))


def _register_tables() -> None:
    for name in ("sum", "mean", "prod", "amax", "amin"):

        def convert(g: Builder, x: Value, axes: Axes = None, keep: bool = False, op: str = name) -> Value:
            return _reduced(x.to(g.dtype), op, axes, keep)

        converts(name, f"prims::{name}")(convert)
    for name in ("cumsum", "cumprod", "logcumsumexp"):
        converts(name)(lambda g, x, axis, op=name: x.to(g.dtype).apply(op, axis=x.axis(axis)) if x.rank else x)
    for name in ("max", "min"):
        converts(f"{name}.default")(lambda g, x, op=f"a{name}": _reduced(x, op, None, False))
        converts(f"arg{name}")(lambda g, x, axis, keep, op=f"arg{name}": _position(g, x, op, axis, keep))
        converts(f"{name}.dim")(
            lambda g, x, axis, keep, op=name: (
                _reduced(x, f"a{op}", axis, keep),
                _position(g, x, f"arg{op}", axis, keep),
            )
        )
        converts(f"cum{name}")(lambda g, x, axis, op=f"argcum{name}": _running_extreme(g, x, op, axis))


_register_tables()


def _position(g: Builder, x: Value, op: str, axis: int | None, keep: bool) -> Value:
    if axis is None or not x.rank:
        return x.flatten().apply(op, axis=0).reshape(*[1] * (x.rank if keep else 0))
    return _shaped(x.apply(op, axis=x.axis(axis)), x, axis, keep)


def _running_extreme(g: Builder, x: Value, op: str, axis: int) -> tuple[Value, Value]:
    positions = x.at_least_1d().apply(op, axis=x.axis(axis))
    values = g.emit("gather_elements", x.at_least_1d(), positions, axis=x.axis(axis))
    return values.reshape(*x.shape), positions.reshape(*x.shape)


@converts("any")
def any_(g: Builder, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    # For this operator an empty list means no axes. The sum of bools is their logical or.
    return x.to(torch.bool) if axes == [] else _reduced(x.to(torch.bool), "sum", axes, keep)


@converts("logsumexp")
def logsumexp(g: Builder, x: Value, axes: Axes, keep: bool) -> Value:
    x = x.to(g.math_dtype)
    most = torch.finfo(x.dtype).max
    shift = 0 if 0 in x.shape else x.reduce("amax", *_axes(x, axes)).apply("clamp", alpha=-most, beta=most)
    return _shaped((x - shift).apply("exp").reduce("sum", *_axes(x, axes)).apply("log") + shift, x, axes, keep)


def moments(x: Value, axes: Sequence[int], correction: float = 0) -> tuple[Value, Value, Value]:
    """Returns the mean, `x` minus the mean, and the variance."""
    mean = x.reduce("mean", *axes)
    centred = x - mean
    variance = squared_magnitude(centred).reduce("mean", *axes)
    if correction:
        count = x.g.tensor(product(x.shape[axis] for axis in axes if x.rank), torch.float64)
        variance = variance * (count / (count - correction).apply("maximum", 0))
    return mean, centred, variance


@converts("var_mean.correction")
@in_fp32
def var_mean(g: Builder, x: Value, axes: Axes, correction: float | None, keep: bool = False) -> tuple[Value, Value]:
    mean, _, variance = moments(x, _axes(x, axes), 1 if correction is None else correction)
    return _shaped(variance, x, axes, keep), _shaped(mean, x, axes, keep)


@converts("var.correction", "prims::var")
def var(g: Builder, x: Value, axes: Axes, correction: float | None, keep: bool = False) -> Any:
    return var_mean(g, x, axes, correction, keep)[0]


def _sorted(g: Builder, x: Value, axis: int, count: Dim | None, descending: bool) -> tuple[Value, Value]:
    if not x.rank:
        return x, g.tensor(0, torch.int64)
    lines = x.move(axis, -1)
    positions = lines.apply("argsort", count=x.shape[axis] if count is None else count, descending=descending)
    values = g.emit("gather_elements", lines, positions, axis=x.rank - 1)
    return values.move(-1, axis), positions.move(-1, axis)


@converts("sort.default")
def sort(g: Builder, x: Value, axis: int, descending: bool) -> tuple[Value, Value]:
    return _sorted(g, x, axis, None, descending)


@converts("sort.stable")
def stable_sort(g: Builder, x: Value, stable: bool | None, axis: int, descending: bool) -> tuple[Value, Value]:
    return _sorted(g, x, axis, None, descending)


@converts("topk")
def topk(g: Builder, x: Value, count: Dim, axis: int, largest: bool, in_order: bool) -> tuple[Value, Value]:
    return _sorted(g, x, axis, count, largest)


@converts("kthvalue")
def kthvalue(g: Builder, x: Value, k: Dim, axis: int, keep: bool) -> list[Value]:
    results = _sorted(g, x, axis, k, False)
    return [_shaped(result.slice(axis, k - 1, 1), x, axis, keep) if x.rank else result for result in results]


@converts("median.dim")
def median_along(g: Builder, x: Value, axis: int, keep: bool) -> list[Value]:
    middle = kthvalue(g, x, (x.shape[axis] + 1) // 2 if x.rank else 1, axis, keep)
    # In PyTorch, the median of values with a NaN is that NaN. So is their maximum, which finds it.
    largest = [_reduced(x, "amax", axis, keep), _position(g, x, "argmax", axis, keep)]
    return [
        g.where(largest[0].apply("isnan"), nan, plain, plain.dtype) for nan, plain in zip(largest, middle, strict=True)
    ]


@converts("median.default")
def median(g: Builder, x: Value) -> Value:
    return g.tensor(math.nan, x.dtype) if 0 in x.shape else median_along(g, x.flatten(), 0, False)[0]


def _norm(x: Value, order: float, axes: Sequence[int]) -> Value:
    if order == 2:
        # Use the mean of the squares, since their sum soon overflows fp16.
        count = product(x.shape[axis] for axis in axes if x.rank)
        if isinstance(count, int) and count > 0:
            return (x * x).reduce("mean", *axes).apply("sqrt") * math.sqrt(count)
        return (x * x).reduce("sum", *axes).apply("sqrt")
    if order == 0:
        return x.apply("ne", 0).to(x.dtype).reduce("sum", *axes)
    size = x.apply("abs")
    if math.isinf(order):
        return size.reduce("amax" if order > 0 else "amin", *axes)
    return (
        size.reduce("sum", *axes)
        if order == 1
        else size.apply("pow", order).reduce("sum", *axes).apply("pow", 1 / order)
    )


@converts("linalg_vector_norm")
def vector_norm(g: Builder, x: Value, order: float, axes: Axes, keep: bool) -> Value:
    if 0 in x.shape and order == math.inf:
        order = 1
    x = x.apply("abs") if x.dtype.is_complex else x
    return _shaped(_norm(x.to(g.math_dtype), order, _axes(x, axes)), x, axes, keep)


@converts("_cdist_forward")
@in_fp32
def cdist(g: Builder, a: Value, b: Value, order: float, mode: int | None) -> Value:
    return _norm(a.unsqueeze(-2) - b.unsqueeze(-3), order if a.shape[-1] != 0 else 1, [-1]).squeeze(-1)


@converts("_pdist_forward")
@in_fp32
def pdist(g: Builder, x: Value, order: float) -> Value:
    count = fixed(x.shape[0], "the number of rows in pdist")
    first, second = (x.take(0, g.constant(rows)) for rows in torch.triu_indices(count, count, 1))
    return _norm(first - second, order if x.shape[-1] != 0 else 1, [-1]).squeeze(-1)
