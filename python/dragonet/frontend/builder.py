"""Builds one C++ graph. `Value` and `Size` let converters write formulas, whether shapes are fixed or vary."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from .. import _core

DTYPES = {
    name: getattr(torch, name)
    for name in ("float32", "float16", "bfloat16", "float64", "bool", "int8", "uint8", "int16", "int32", "int64")
}
MAX_RANK = 8


class UnsupportedError(Exception):
    """Why an operator cannot be converted."""


def dtype_name(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UnsupportedError(f"Dragonet has no {name} tensors")
    return name


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """As the C++ side reads it; the tensor itself, where it already is."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise UnsupportedError("Dragonet takes only dense tensors that hold data")
    dtype_name(tensor.dtype)
    return tensor.detach().cpu().resolve_neg().contiguous()


def _arithmetic(op: str, compute: Callable[[int, int], int], neutral: int | None = None) -> tuple[Any, Any]:
    def apply(a: Dim, b: Dim) -> Dim:
        g = a.value.g if isinstance(a, Size) else b.value.g  # type: ignore[union-attr]
        try:
            example = compute(hint(a), hint(b))
        except ZeroDivisionError:
            example = 0
        return Size(g.emit(op, g.tensor(a, torch.int64), g.tensor(b, torch.int64)), example)

    def forward(self: Size, other: Dim) -> Dim:
        return self if isinstance(other, int) and other == neutral else apply(self, other)

    def backward(self: Size, other: int) -> Dim:
        return self if other == neutral and op in ("add", "mul") else apply(other, self)

    return forward, backward


class Size:
    """An integer that is known only at run time. It equals nothing but itself."""

    def __init__(self, value: Value, example: int) -> None:
        self.value = value
        self.example = example

    __add__, __radd__ = _arithmetic("add", operator.add, 0)
    __sub__, __rsub__ = _arithmetic("sub", operator.sub, 0)
    __mul__, __rmul__ = _arithmetic("mul", operator.mul, 1)
    __floordiv__, __rfloordiv__ = _arithmetic("floor_div", operator.floordiv, 1)
    __mod__, __rmod__ = _arithmetic("remainder", operator.mod)
    __pow__, __rpow__ = _arithmetic("pow", lambda base, exponent: int(base**exponent), 1)
    at_least = _arithmetic("maximum", max)[0]
    at_most = _arithmetic("minimum", min)[0]

    def __neg__(self) -> Dim:
        return self * -1  # type: ignore[no-any-return]


Dim = int | Size
Scalar = bool | int | float | Size


def hint(size: Dim) -> int:
    """Its value for the example inputs."""
    return size.example if isinstance(size, Size) else size


def larger(a: Dim, b: Dim) -> Dim:
    return a.at_least(b) if isinstance(a, Size) else b.at_least(a) if isinstance(b, Size) else max(a, b)  # type: ignore[no-any-return]


def smaller(a: Dim, b: Dim) -> Dim:
    return a.at_most(b) if isinstance(a, Size) else b.at_most(a) if isinstance(b, Size) else min(a, b)  # type: ignore[no-any-return]


def product(sizes: Iterable[Dim]) -> Dim:
    return functools.reduce(operator.mul, sizes, 1)


def _binary(op: str) -> tuple[Any, Any]:
    def forward(self: Value, other: Operand) -> Value:
        return self.apply(op, other)

    def backward(self: Value, other: Scalar) -> Value:
        return self.g.tensor(other, self.dtype).apply(op, self)

    return forward, backward


class Value:
    """A tensor of the graph. Its operators take the other operand in its own dtype."""

    def __init__(
        self, g: Builder, index: int | None, dtype: torch.dtype, hints: Sequence[int], dynamic: bool = False
    ) -> None:
        self.g = g
        self._index = index
        self.dtype = dtype
        self.hints = list(hints)  # The shape for the example inputs.
        self.dynamic = dynamic
        self.known_shape: list[Dim] | None = None
        self.constant: torch.Tensor | None = None
        self.example: Any = None  # Only where sizes depend on data.

    @property
    def index(self) -> int:
        if self._index is None:
            assert self.constant is not None
            self._index = self.g.graph.add_constant(dense(self.constant))
        return self._index

    @property
    def rank(self) -> int:
        return len(self.hints)

    @property
    def shape(self) -> list[Dim]:
        if self.known_shape is None:
            self.known_shape = [self.measure(axis) if self.dynamic else self.hints[axis] for axis in range(self.rank)]
        return list(self.known_shape)

    def measure(self, axis: int) -> Size:
        return Size(self.g.emit("size", self, axis=axis), self.hints[axis])

    def axis(self, axis: int) -> int:
        """Counted from the front. As in PyTorch, a scalar has the axes 0 and -1."""
        return axis % max(self.rank, 1)

    def apply(self, op: str, *others: Operand, **attributes: Any) -> Value:
        return self.g.emit(op, self, *(self.g.tensor(other, self.dtype) for other in others), **attributes)

    __add__, __radd__ = _binary("add")
    __sub__, __rsub__ = _binary("sub")
    __mul__, __rmul__ = _binary("mul")
    __truediv__, __rtruediv__ = _binary("div")
    __and__ = _binary("bitwise_and")[0]
    __or__ = _binary("bitwise_or")[0]

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.g.emit("cast", self, dtype=dtype_name(dtype))

    def reshape(self, *shape: Dim) -> Value:
        return self._with_shape("reshape", shape)

    def expand(self, *shape: Dim) -> Value:
        return self._with_shape("expand", shape)

    def _with_shape(self, op: str, shape: Sequence[Dim]) -> Value:
        if (self.known_shape is not None or not self.dynamic) and self.shape == list(shape):
            return self
        if len(shape) > MAX_RANK:
            raise UnsupportedError(f"it needs {len(shape)} axes, and Dragonet takes {MAX_RANK}")
        result = self.g.emit(op, self, shape=list(shape))
        result.learn(shape)
        return result

    def learn(self, shape: Sequence[Dim]) -> None:
        """Records a shape that is better known than the shape rules can tell."""
        self.known_shape = list(shape)
        if self.dynamic and not any(isinstance(size, Size) for size in shape):
            self.dynamic = False
            self.g.graph.set_dynamic(self.index, False)

    def flatten(self) -> Value:
        return self.reshape(product(self.shape))

    def unsqueeze(self, axis: int) -> Value:
        axis %= self.rank + 1
        return self.reshape(*self.shape[:axis], 1, *self.shape[axis:])

    def squeeze(self, *axes: int) -> Value:
        dropped = {self.axis(axis) for axis in axes}
        return self.reshape(*(size for axis, size in enumerate(self.shape) if axis not in dropped))

    def at_least_1d(self) -> Value:
        return self if self.rank else self.reshape(1)

    def permute(self, *order: int) -> Value:
        axes = [self.axis(axis) for axis in order]
        if axes == sorted(axes):
            return self
        result = self.apply("transpose", order=axes)
        result.learn([self.shape[axis] for axis in axes])
        return result

    def move(self, source: int, destination: int) -> Value:
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.permute(*order)

    def slice(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Value:
        shape = self.shape
        shape[axis] = length
        result = self.apply("slice", axis=self.axis(axis), start=start, length=length, step=step)
        result.learn(shape)
        return result

    def reduce(self, op: str, *axes: int) -> Value:
        """The axes stay, with size 1."""
        return self.apply(op, axes=sorted({self.axis(axis) for axis in axes})) if self.rank and axes else self

    def take(self, axis: int, indices: Value, wrap: bool = False) -> Value:
        return self.g.emit("gather", self, indices.as_indices(), axis=self.axis(axis), wrap=wrap)

    def as_indices(self) -> Value:
        return self if self.dtype == torch.int32 else self.to(torch.int64)


Operand = Value | Scalar


class Builder:
    def __init__(self) -> None:
        self.graph = _core.Graph()
        # Of the PyTorch node in hand.
        self.module = self.source = ""
        self.node: torch.fx.Node
        self.result: Any = None  # What export says it gives, with no data.
        self.example: Any = None  # What it gives for the example inputs; only where sizes depend on data.
        self.is_random = False

    @property
    def dtype(self) -> torch.dtype:
        """Of the first result."""
        first = self.result[0] if isinstance(self.result, tuple | list) else self.result
        return first.dtype  # type: ignore[no-any-return]

    @property
    def math_dtype(self) -> torch.dtype:
        """What PyTorch computes the result in."""
        return widened(self.dtype)

    def input(self, dtype: torch.dtype, hints: Sequence[int], dynamic: bool = False) -> Value:
        if len(hints) > MAX_RANK:
            raise UnsupportedError(f"it has {len(hints)} axes, and Dragonet takes {MAX_RANK}")
        index = self.graph.add_input({"dtype": dtype_name(dtype), "shape": list(hints)}, dynamic)
        return Value(self, index, dtype, hints, dynamic)

    def constant(self, tensor: torch.Tensor) -> Value:
        value = Value(self, None, tensor.dtype, tensor.shape)
        value.constant = value.example = tensor
        return value

    def emit_all(self, op: str, /, *inputs: Value, **attributes: Any) -> list[Value]:
        """Attributes may hold Sizes, alone or in a list."""
        sizes: list[Value] = []
        bindings = []

        def stored(name: str, item: Any, index: int = -1) -> Any:
            if isinstance(item, list | tuple) and index < 0:
                return [stored(name, part, i) for i, part in enumerate(item)]
            if isinstance(item, Size):
                sizes.append(item.value)
                bindings.append({"attribute": name, "index": index})
            if isinstance(item, Value):
                raise UnsupportedError(f"its {name} must be known when compiling")
            return item.example if isinstance(item, Size) else item

        attributes = {name: stored(name, item) for name, item in attributes.items()}
        if sizes:
            op, attributes = "sized", {"op": op, "attributes": attributes, "bindings": bindings}
        operands = [value.index for value in (*inputs, *sizes)]
        results = self.graph.add_node(op, attributes, operands, self.module, self.source)
        return [Value(self, index, DTYPES[dtype], shape, dynamic) for index, dtype, shape, dynamic in results]

    def emit(self, op: str, /, *inputs: Value, **attributes: Any) -> Value:
        return self.emit_all(op, *inputs, **attributes)[0]

    def tensor(self, operand: Operand, dtype: torch.dtype) -> Value:
        if isinstance(operand, Size):
            return operand.value.to(dtype)
        if isinstance(operand, Value):
            return operand.to(dtype)
        if isinstance(operand, complex):
            raise UnsupportedError("Dragonet has no complex numbers")
        # Through the widest type, so that a number out of range wraps or becomes infinite, as in PyTorch's kernels.
        exact = torch.float64 if isinstance(operand, float) or abs(operand) >= 2**63 else torch.int64
        return self.constant(torch.tensor(operand, dtype=exact, device="cpu").to(dtype))

    def full(self, shape: Sequence[Dim], fill: Operand, dtype: torch.dtype) -> Value:
        return self.tensor(fill, dtype).expand(*shape)

    def iota(self, length: Dim) -> Value:
        result = self.emit("iota", length=length)
        result.learn([length])
        return result

    def where(self, condition: Value, yes: Operand, no: Operand, dtype: torch.dtype) -> Value:
        return self.emit("where", condition.to(torch.bool), self.tensor(yes, dtype), self.tensor(no, dtype))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.emit("concat", *parts, axis=parts[0].axis(axis))

    def floor(self, size: Dim, factor: float) -> Dim:
        """floor(size * factor)"""
        example = math.floor(hint(size) * factor)
        if isinstance(size, int):
            return example
        return Size((size.value.to(torch.float64) * factor).apply("floor").to(torch.int64), example)


def widened(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def broadcast_shape(*shapes: Sequence[Dim]) -> list[Dim]:
    """Export has made sure that sizes which vary are equal wherever they meet."""
    rank = max(map(len, shapes))
    columns = zip(*([1] * (rank - len(shape)) + list(shape) for shape in shapes), strict=True)
    return [next((size for size in column if size != 1), 1) for column in columns]
