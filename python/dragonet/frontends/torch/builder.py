"""The API with which converters build a C++ graph.

- `Builder` owns the graph, and adds nodes to it with `emit`.
- `Value` is a tensor in the graph. Its methods and arithmetic operators add nodes too.
- `Size` is an integer that is known only at run time. A `Dim` is an `int` or a `Size`. Both support the same
  arithmetic, so one converter serves fixed and dynamic shapes.

A "hint" is, as in PyTorch, the value that a size has for the example inputs. converters/registry.py shows how to write
a converter.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from ... import _core

DTYPES = {
    name: getattr(torch, name)
    for name in (
        "float32",
        "float16",
        "bfloat16",
        "float64",
        "bool",
        "int8",
        "uint8",
        "int16",
        "uint16",
        "int32",
        "int64",
    )
}
COMPLEX_DTYPES = (torch.complex64, torch.complex128)
MAX_RANK = 8
# How each operation on sizes is computed for their hints.
_ON_EXAMPLES: dict[str, Callable[[int, int], float]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floor_div": operator.floordiv,
    "remainder": operator.mod,
    "pow": operator.pow,
    "maximum": max,
    "minimum": min,
}


class UnsupportedError(Exception):
    """Says why an operator cannot be converted. The caller adds the operator's name and its place in the model."""


def dtype_name(dtype: torch.dtype) -> str:
    """Returns the name that the C++ side has for a dtype, or refuses a dtype that Dragonet lacks."""
    name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise UnsupportedError(f"Dragonet has no {name} tensors")
    return name


def stored_type(dtype: torch.dtype, shape: Sequence[int]) -> dict[str, Any]:
    """Returns the type that the C++ side sees. There, a complex number is a pair of reals along a further last axis."""
    if dtype in COMPLEX_DTYPES:
        dtype, shape = dtype.to_real(), [*shape, 2]
    return {"dtype": dtype_name(dtype), "shape": list(shape)}


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """Returns the tensor contiguous and on the CPU, as the C++ side reads it. It is copied only if necessary."""
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        raise UnsupportedError("Dragonet takes only dense tensors that hold data")
    if tensor.dtype in COMPLEX_DTYPES:
        tensor = torch.view_as_real(tensor.resolve_conj())
    dtype_name(tensor.dtype)
    return tensor.detach().cpu().resolve_neg().contiguous()


class Size:
    """An integer that is known only at run time, such as the length of a dynamic axis.

    `value` is the int64 scalar that computes it, and `example` is its hint. Arithmetic adds nodes to the graph. `==`
    compares identity, so `size == 1` is False for any Size, and means "known to be 1" for a `Dim`.
    """

    def __init__(self, value: Value, example: int) -> None:
        self.value = value
        self.example = example

    def combine(self, op: str, a: Dim, b: Dim) -> Size:
        """Emits the binary operator `op` on two sizes, one of which is this one."""
        g = self.value.g
        example = 0 if hint(b) == 0 and op in ("floor_div", "remainder") else _ON_EXAMPLES[op](hint(a), hint(b))
        return Size(g.emit(op, g.tensor(a, torch.int64), g.tensor(b, torch.int64)), int(example))

    def __add__(self, other: Dim) -> Size:
        return self if other == 0 else self.combine("add", self, other)

    def __sub__(self, other: Dim) -> Size:
        return self if other == 0 else self.combine("sub", self, other)

    def __rsub__(self, other: int) -> Size:
        return self.combine("sub", other, self)

    def __mul__(self, other: Dim) -> Size:
        return self if other == 1 else self.combine("mul", self, other)

    def __floordiv__(self, other: Dim) -> Size:
        return self if other == 1 else self.combine("floor_div", self, other)

    def __rfloordiv__(self, other: int) -> Size:
        return self.combine("floor_div", other, self)

    def __mod__(self, other: Dim) -> Size:
        return self.combine("remainder", self, other)

    def __rmod__(self, other: int) -> Size:
        return self.combine("remainder", other, self)

    def __pow__(self, other: Dim) -> Size:
        return self.combine("pow", self, other)

    def __rpow__(self, other: int) -> Size:
        return self.combine("pow", other, self)

    def __neg__(self) -> Size:
        return self * -1

    __radd__ = __add__
    __rmul__ = __mul__


Dim = int | Size
Scalar = bool | int | float | Size


def hint(size: Dim) -> int:
    """Returns the value that a size has for the example inputs."""
    return size.example if isinstance(size, Size) else size


def _extreme(op: str, a: Dim, b: Dim) -> Dim:
    if isinstance(a, Size):
        return a.combine(op, a, b)
    return b.combine(op, a, b) if isinstance(b, Size) else int(_ON_EXAMPLES[op](a, b))


def larger(a: Dim, b: Dim) -> Dim:
    """`max` for sizes that may be dynamic."""
    return _extreme("maximum", a, b)


def smaller(a: Dim, b: Dim) -> Dim:
    """`min` for sizes that may be dynamic."""
    return _extreme("minimum", a, b)


def product(sizes: Iterable[Dim]) -> Dim:
    """`math.prod` for sizes that may be dynamic."""
    return functools.reduce(operator.mul, sizes, 1)


class Value:
    """A tensor in the graph. Its methods add nodes and return new values, and accept negative axes.

    Arithmetic operators broadcast, and cast the right operand to the left operand's dtype.
    """

    def __init__(
        self, g: Builder, index: int | None, dtype: torch.dtype, hints: Sequence[int], dynamic: bool = False
    ) -> None:
        self.g = g
        self._index = index
        self.dtype = dtype
        self.hints = list(hints)  # The shape for the example inputs.
        self.dynamic = dynamic  # Whether the shape may differ from `hints` at run time.
        self.known_shape: list[Dim] | None = None  # Caches `shape`.
        self.constant: torch.Tensor | None = None  # The contents, if they are known at compile time.
        self.example: Any = None  # The contents for the example inputs. Set only where sizes depend on data.
        # For quantized values: the floats that they came from, and [scale, zero point, min, max].
        self.quantized_from: tuple[Value, list[Any]] | None = None
        # For a complex tensor viewed as real: its real and imaginary parts.
        self.interleaves: tuple[Value, Value] | None = None

    @property
    def index(self) -> int:
        """The value's number in the C++ graph. A constant is added to the graph only when it is first used."""
        if self._index is None:
            assert self.constant is not None
            self._index = self.g.graph.add_constant(dense(self.constant))
        return self._index

    @property
    def rank(self) -> int:
        return len(self.hints)

    @property
    def shape(self) -> list[Dim]:
        """A new list with an int for each fixed axis, and a `Size` for each axis that may vary."""
        if self.known_shape is None:
            self.known_shape = [self.measure(axis) if self.dynamic else self.hints[axis] for axis in range(self.rank)]
        return list(self.known_shape)

    def measure(self, axis: int) -> Size:
        """Emits a node that reads the length of an axis at run time."""
        return Size(self.g.emit("size", self, axis=axis), self.hints[axis])

    def axis(self, axis: int) -> int:
        """Makes a negative axis nonnegative, as attributes must be. As in PyTorch, a scalar has the axes 0 and -1."""
        return axis % max(self.rank, 1)

    def apply(self, op: str, *others: Operand, **attributes: Any) -> Value:
        """Emits `op` with this value as its first operand. The other operands are cast to this value's dtype."""
        return self.g.emit(op, self, *(self.g.tensor(other, self.dtype) for other in others), **attributes)

    def __add__(self, other: Operand) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("sub", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("mul", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("div", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("bitwise_or", other)

    def __rsub__(self, other: Scalar) -> Value:
        return self.g.tensor(other, self.dtype) - self

    def to(self, dtype: torch.dtype) -> Value:
        return self if dtype == self.dtype else self.g.cast(self, dtype)

    def reshape(self, *shape: Dim) -> Value:
        """Gives the value a new shape. Every size must be given: -1 is not accepted."""
        return self._with_shape("reshape", shape)

    def expand(self, *shape: Dim) -> Value:
        """Broadcasts the value to a shape. Every size must be given: -1 is not accepted."""
        return self._with_shape("expand", shape)

    def _with_shape(self, op: str, shape: Sequence[Dim]) -> Value:
        if (self.known_shape is not None or not self.dynamic) and self.shape == list(shape):
            return self
        if len(shape) > MAX_RANK:
            raise UnsupportedError(
                f"it needs a tensor with {len(shape)} axes, and Dragonet supports at most {MAX_RANK}"
            )
        result = self.g.emit(op, self, shape=list(shape))
        result.learn(shape)
        return result

    def learn(self, shape: Sequence[Dim]) -> None:
        """Records the value's shape, where the converter knows more than the C++ shape rule does.

        The rule treats every axis as dynamic if any operand is. If no size here is dynamic, the value becomes fixed.
        """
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
        """Moves one axis, as `torch.movedim` does."""
        order = [axis for axis in range(self.rank) if axis != self.axis(source)]
        order.insert(self.axis(destination), self.axis(source))
        return self.permute(*order)

    def slice(self, axis: int, start: Dim, length: Dim, step: Dim = 1) -> Value:
        """Takes `length` elements along an axis. `start` counts from the front, and `step` may be negative."""
        shape = self.shape
        shape[axis] = length
        result = self.apply("slice", axis=self.axis(axis), start=start, length=length, step=step)
        result.learn(shape)
        return result

    def reduce(self, op: str, *axes: int) -> Value:
        """Emits a reduction such as "sum". The reduced axes stay, with size 1. With no axes, it returns this value."""
        return self.apply(op, axes=sorted({self.axis(axis) for axis in axes})) if self.rank and axes else self

    def take(self, axis: int, indices: Value, wrap: bool = False) -> Value:
        """Picks slices along an axis, as `numpy.take` does. With `wrap`, a negative index counts from the end."""
        return self.g.emit("gather", self, indices.as_indices(), axis=self.axis(axis), wrap=wrap)

    def as_indices(self) -> Value:
        """Casts to a dtype that operators accept as indices: int32 or int64."""
        return self if self.dtype == torch.int32 else self.to(torch.int64)


Operand = Value | Scalar


class Builder:
    """Adds nodes to one graph. Converters receive it as `g`."""

    def __init__(self) -> None:
        self.graph = _core.Graph()
        # These describe the PyTorch node that is being converted. The walker sets them before each converter runs.
        self.module = self.source = ""  # The node's module and source line, which every emitted node records.
        self.node: torch.fx.Node
        # The node's result as export recorded it: fake tensors, with dtypes and shapes but no data.
        self.result: Any = None
        self.example: Any = None  # The node's result for the example inputs. Set only where sizes depend on data.
        # The scales of the constants that the model had already quantized.
        self.given_scales: list[dict[str, Any]] = []

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of the node's first result, as export recorded it."""
        first = self.result[0] if isinstance(self.result, tuple | list) else self.result
        dtype: torch.dtype = first.dtype
        return dtype

    @property
    def math_dtype(self) -> torch.dtype:
        """The dtype that PyTorch computes the result in: fp32 for a 16-bit float, and otherwise `dtype`."""
        return widened(self.dtype)

    @contextlib.contextmanager
    def in_module(self, name: str) -> Iterator[None]:
        """Attributes the nodes that are emitted inside the block to the module `name`."""
        outer, self.module = self.module, name
        yield
        self.module = outer

    def input(self, dtype: torch.dtype, hints: Sequence[int], dynamic: bool = False) -> Value:
        """Adds an input to the graph. `hints` is the example's shape."""
        stored = stored_type(dtype, hints)
        if len(stored["shape"]) > MAX_RANK:
            raise UnsupportedError(f"it has {len(stored['shape'])} axes, and Dragonet supports at most {MAX_RANK}")
        return Value(self, self.graph.add_input(stored, dynamic), DTYPES[stored["dtype"]], stored["shape"], dynamic)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        return self.emit("cast", x, dtype=dtype_name(dtype))

    def constant(self, tensor: torch.Tensor) -> Value:
        """Wraps a tensor as a constant of the graph, without copying it."""
        value = Value(self, None, tensor.dtype, tensor.shape)
        value.constant = value.example = tensor
        return value

    def emit_all(self, op: str, /, *inputs: Value, **attributes: Any) -> list[Value]:
        """Like `emit`, but returns all of the node's results."""
        sizes: list[Value] = []
        bindings = []

        def stored(name: str, item: Any, index: int = -1) -> Any:
            if isinstance(item, list | tuple) and index < 0:
                return [stored(name, part, i) for i, part in enumerate(item)]
            if isinstance(item, Size):
                sizes.append(item.value)
                bindings.append({"attribute": name, "index": index})
            if isinstance(item, Value):
                raise UnsupportedError(f"its attribute '{name}' must be known at compile time")
            return item.example if isinstance(item, Size) else item

        attributes = {name: stored(name, item) for name, item in attributes.items()}
        if sizes:
            op, attributes = "sized", {"op": op, "attributes": attributes, "bindings": bindings}
        operands = [value.index for value in (*inputs, *sizes)]
        results = self.graph.add_node(op, attributes, operands, self.module, self.source)
        return [Value(self, index, DTYPES[dtype], shape, dynamic) for index, dtype, shape, dynamic in results]

    def emit(self, op: str, /, *inputs: Value, **attributes: Any) -> Value:
        """Adds a node, and returns its first result.

        `op` and the attributes' names are those of the operator's `name()` and `fields()` in src/ops. The inputs are
        not cast. An attribute may be a `Size` or a list with some, and the node is then wrapped in a `sized` node. The
        operator's shape rule runs at once, and raises `Error` if it rejects the inputs.
        """
        return self.emit_all(op, *inputs, **attributes)[0]

    def tensor(self, operand: Operand, dtype: torch.dtype) -> Value:
        """Makes any operand a value of `dtype`: a number or a size becomes a scalar, and a value is cast."""
        if isinstance(operand, Size):
            return operand.value.to(dtype)
        if isinstance(operand, Value):
            return operand.to(dtype)
        # Go through the widest type, so that a number out of range wraps or becomes infinite, as it does in PyTorch.
        exact = torch.float64 if isinstance(operand, float) or abs(operand) >= 2**63 else torch.int64
        return self.constant(torch.tensor(operand, dtype=exact, device="cpu").to(dtype))

    def full(self, shape: Sequence[Dim], fill: Operand, dtype: torch.dtype) -> Value:
        return self.tensor(fill, dtype).expand(*shape)

    def iota(self, length: Dim) -> Value:
        """Returns the int64 vector 0, 1, ..., length - 1."""
        result = self.emit("iota", length=length)
        result.learn([length])
        return result

    def where(self, condition: Value, yes: Operand, no: Operand, dtype: torch.dtype) -> Value:
        return self.emit("where", condition.to(torch.bool), self.tensor(yes, dtype), self.tensor(no, dtype))

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self.emit("concat", *parts, axis=parts[0].axis(axis))

    def floor(self, size: Dim, factor: float) -> Dim:
        """Returns floor(size * factor)."""
        example = math.floor(hint(size) * factor)
        if isinstance(size, int):
            return example
        return Size((size.value.to(torch.float64) * factor).apply("floor").to(torch.int64), example)


def widened(dtype: torch.dtype) -> torch.dtype:
    """Returns fp32 for a 16-bit float dtype, and any other dtype unchanged."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def broadcast_shape(*shapes: Sequence[Dim]) -> list[Dim]:
    """Broadcasts shapes together. Export has already ensured that dynamic sizes are equal wherever they meet."""
    rank = max(map(len, shapes))
    padded: list[list[Dim]] = [[*[1] * (rank - len(shape)), *shape] for shape in shapes]
    columns = zip(*padded, strict=True)
    return [next((size for size in column if size != 1), 1) for column in columns]
