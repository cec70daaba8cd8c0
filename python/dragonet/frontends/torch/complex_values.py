"""Represents complex tensors as pairs of real ones, so that the compiler needs no complex dtype.

Converters treat a `Complex` like any other `Value`. Each operator that they emit on it goes to a rule, which emits real
operators on its parts. As a graph's input or output, it is one real tensor with a last axis of size 2.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch.utils import _pytree as pytree

from .builder import COMPLEX_DTYPES, Builder, Dim, Operand, Size, UnsupportedError, Value, smaller

Rule = TypeVar("Rule", bound=Callable[..., Value])

_RULES: dict[str, Callable[..., Value]] = {}


def lowers(*ops: str) -> Callable[[Rule], Rule]:
    """Registers a rule as the complex form of some operators. A rule takes the operands, then attributes by name."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(ops, rule))
        return rule

    return register


class Complex(Value):
    def __init__(self, real: Value, imag: Value, is_real: bool = False) -> None:
        if real.dtype not in (torch.float32, torch.float64):
            raise UnsupportedError("the parts of a complex number must be float32 or float64")
        super().__init__(real.g, None, real.dtype.to_complex(), real.hints, real.dynamic or imag.dynamic)
        self.real, self.imag = real, imag
        self.is_real = is_real  # The imaginary part is known to be zero, so multiplications skip it.

    @functools.cached_property
    def stored(self) -> Value:
        """The value as one real tensor with a last axis of size 2, the form in which it leaves a graph.

        A concat would be simpler, but the check judges each operand of a concat on its own scale, and an imaginary part
        that is zero in theory holds only rounding errors. So that part is written into a copy of the real part.
        """
        shape = self.shape
        pairs = self.real.reshape(*shape, 1).expand(*shape, 2)
        pairs = pairs.apply("write_slice", self.imag.reshape(*shape, 1), axis=self.rank, start=1)
        pairs.learn([*shape, 2])
        return pairs

    @property
    def index(self) -> int:
        return self.stored.index

    def measure(self, axis: int) -> Size:
        return self.real.measure(axis)

    def learn(self, shape: Sequence[Dim]) -> None:
        self.known_shape = list(shape)
        self.dynamic = self.dynamic and any(isinstance(size, Size) for size in shape)
        self.real.learn(shape)
        self.imag.learn(shape)

    def conjugate(self) -> Complex:
        return self if self.is_real else Complex(self.real, self.imag.apply("neg"))


def as_complex(x: Value) -> Complex:
    return x if isinstance(x, Complex) else Complex(x, x.g.full(x.shape, 0, x.dtype), is_real=True)


def from_pairs(pairs: Value) -> Complex:
    """The equivalent of torch.view_as_complex."""
    if pairs.interleaves is not None:
        return Complex(*pairs.interleaves)
    shape = pairs.shape[:-1]
    # A last axis of 2 wastes most of an accelerator's vector, so the parts are taken from rows of twice the length.
    length = shape[-1] if shape else 1
    rows = pairs.reshape(*shape[:-1], length * 2)
    real, imag = (rows.slice(-1, smaller(start, length), length, 2).reshape(*shape) for start in (0, 1))
    return Complex(real, imag)


def _entering(pairs: Value) -> Complex:
    """Returns the complex value of a graph's input, or of the result of a branch or a loop."""
    value = from_pairs(pairs)
    value.stored = pairs
    return value


def squared_magnitude(x: Value) -> Value:
    return x.real * x.real + x.imag * x.imag if isinstance(x, Complex) else x * x


class ComplexBuilder(Builder):
    """A builder that turns operators on complex values into operators on their real and imaginary parts."""

    def input(self, dtype: torch.dtype, hints: Sequence[int], dynamic: bool = False) -> Value:
        value = super().input(dtype, hints, dynamic)
        return _entering(value) if dtype in COMPLEX_DTYPES else value

    def constant(self, tensor: torch.Tensor) -> Value:
        if tensor.dtype not in COMPLEX_DTYPES:
            return super().constant(tensor)
        numbers = tensor.detach().resolve_conj()
        is_real = numbers.numel() == 1 and not numbers.imag.any()
        value = Complex(super().constant(numbers.real), super().constant(numbers.imag), is_real)
        value.constant = value.example = tensor
        return value

    def tensor(self, operand: Operand, dtype: torch.dtype) -> Value:
        if isinstance(operand, complex):
            return self.constant(torch.tensor(operand, dtype=torch.complex128, device="cpu").to(dtype))
        return super().tensor(operand, dtype)

    def cast(self, x: Value, dtype: torch.dtype) -> Value:
        if not isinstance(x, Complex):
            return as_complex(x.to(dtype.to_real())) if dtype in COMPLEX_DTYPES else super().cast(x, dtype)
        if dtype in COMPLEX_DTYPES:
            return Complex(x.real.to(dtype.to_real()), x.imag.to(dtype.to_real()), x.is_real)
        return x.real.to(dtype) | x.imag.to(dtype) if dtype == torch.bool else x.real.to(dtype)

    def emit_all(self, op: str, /, *inputs: Value, **attributes: Any) -> list[Value]:
        if op in ("if", "while"):
            results = zip(super().emit_all(op, *inputs, **attributes), pytree.tree_leaves(self.result), strict=True)
            return [self._from_control(value, traced) for value, traced in results]
        if not any(isinstance(operand, Complex) for operand in inputs):
            return super().emit_all(op, *inputs, **attributes)
        if op not in _RULES:
            raise UnsupportedError(f"Dragonet has no {op} of complex numbers")
        return [_RULES[op](*inputs, **attributes)]

    def _from_control(self, value: Value, traced: Any) -> Value:
        if getattr(traced, "dtype", None) not in COMPLEX_DTYPES:
            return value
        # The parts are sliced out at once, so the value must already know whether its shape varies.
        value.dynamic = any(not isinstance(size, int) for size in traced.shape)
        self.graph.set_dynamic(value.index, value.dynamic)
        return _entering(value)
