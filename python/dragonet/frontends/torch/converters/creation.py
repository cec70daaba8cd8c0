"""Operators that make tensors from numbers."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, Operand, Scalar, Size, UnsupportedError, Value, larger, product
from ..draws import stream_of
from .registry import converts


@converts("full")
def full(g: Builder, shape: Sequence[Dim], fill: Operand) -> Value:
    return g.full(shape, fill, g.dtype)


@converts("full_like", "fill")
def full_like(g: Builder, x: Value, fill: Operand) -> Value:
    return g.full(x.shape, fill, g.dtype)


@converts("scalar_tensor")
def scalar_tensor(g: Builder, number: Operand) -> Value:
    return g.tensor(number, g.dtype)


@converts("empty", "empty_strided", "empty_permuted")
def empty(g: Builder, shape: Sequence[Dim], *layout: Any) -> Value:
    return g.full(shape, 0, g.dtype)


@converts("empty_like")
def empty_like(g: Builder, x: Value) -> Value:
    return g.full(x.shape, 0, g.dtype)


@converts("arange.start_step")
def arange(g: Builder, start: Any, end: Any, step: Any) -> Value:
    length = g.result.shape[0]
    if not isinstance(length, int):
        if not all(isinstance(bound, int | Size) for bound in (start, end, step)):
            raise UnsupportedError("a range whose length varies needs integer bounds")
        length = larger(-((start - end) // step), 0)
    whole = not g.dtype.is_floating_point and all(isinstance(bound, int | Size) for bound in (start, step))
    if not g.dtype.is_floating_point and not whole and isinstance(start, int | float) and isinstance(step, int | float):
        return g.constant(torch.arange(start, end, step, dtype=g.dtype))
    steps = g.iota(length).to(torch.int64 if whole else torch.float64)
    steps = steps if step == 1 else steps * step
    return steps if start == 0 else steps.apply("add", start)


@converts("prims::iota")
def iota(g: Builder, length: Dim, start: Scalar, step: Scalar) -> Value:
    return (g.iota(length) * step).apply("add", start)


def _uniform(g: Builder, shape: Sequence[Dim], which: int = 0) -> Value:
    """Emits uniform random numbers in [0, 1). draws.py has the same formulas in PyTorch, for the check."""
    if g.dtype.is_complex:
        raise UnsupportedError("Dragonet draws only real numbers; join two draws with torch.complex")
    return g.emit("random", length=product(shape), stream=stream_of(g.node, which)).reshape(*shape)


@converts("rand.default")
def rand(g: Builder, shape: Sequence[Dim]) -> Value:
    # Round down to a multiple of the dtype's resolution, so that the cast cannot round a number up to 1.
    steps = 2 / torch.finfo(g.dtype).eps
    return (_uniform(g, shape) * steps).apply("floor") / steps


@converts("randn.default")
def randn(g: Builder, shape: Sequence[Dim]) -> Value:
    # The Box-Muller transform.
    radius = ((1 - _uniform(g, shape)).apply("log") * -2).apply("sqrt")
    return radius * (_uniform(g, shape, 1) * math.tau).apply("cos")


@converts("rand_like.default")
def rand_like(g: Builder, x: Value) -> Value:
    return rand(g, x.shape)


@converts("randn_like.default")
def randn_like(g: Builder, x: Value) -> Value:
    return randn(g, x.shape)


@converts("randint.default", "randint.low")
def randint(g: Builder, *args: Any) -> Value:
    low: Dim = args[0] if len(args) == 3 else 0
    high: Dim = args[-2]
    shape = args[-1]
    return (_uniform(g, shape) * (high - low)).apply("floor").to(torch.int64).apply("add", low)


@converts("bernoulli.default", "bernoulli.p")
def bernoulli(g: Builder, x: Value, probability: float | None = None) -> Value:
    return _uniform(g, x.shape).apply("lt", x if probability is None else probability)


@converts("randperm.default")
def randperm(g: Builder, length: Dim) -> Value:
    return _uniform(g, [length]).apply("argsort", count=length)


@converts("native_dropout")
def dropout(g: Builder, x: Value, probability: float, train: bool | None) -> tuple[Value, Value]:
    if train is False or probability == 0:
        return x, g.full(x.shape, True, torch.bool)
    kept = _uniform(g, x.shape).apply("ge", probability)
    return x * kept * (0 if probability == 1 else 1 / (1 - probability)), kept
