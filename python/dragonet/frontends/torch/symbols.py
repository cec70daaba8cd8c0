"""Maps PyTorch's symbolic sizes to the builder's `Dim`s."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import sympy
import torch

from .builder import Dim, Value, hint, larger, smaller

_FUNCTIONS: dict[str, Callable[[Dim, Dim], Dim]] = {
    "Add": operator.add,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "PowByNatural": operator.pow,
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Max": larger,
    "Min": smaller,
}


def expression(size: Any) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size)


def example_number(size: Any) -> int:
    """Returns the hint of a symbolic integer, or a plausible value if it has none."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    if size.node.hint is not None:
        return int(size.node.hint)
    assert size.node.shape_env is not None
    bounds = size.node.shape_env.bound_sympy(size.node.expr)
    return int(min(max(bounds.lower, 2), bounds.upper))


def linear_form(expr: Any) -> tuple[Any, int, int] | None:
    """Returns (symbol, scale, offset) if the expression is scale * symbol + offset, and otherwise None."""
    offset, term = expr.as_coeff_Add()
    scale, symbol = term.as_coeff_Mul()
    is_linear = symbol.is_Symbol and scale.is_Integer and scale > 0 and offset.is_Integer
    return (symbol, int(scale), int(offset)) if is_linear else None


class Symbols:
    """The symbolic expressions whose values are available in one graph."""

    def __init__(self) -> None:
        self._known: dict[Any, Dim] = {}

    def bind(self, size: Any, value: Dim) -> None:
        expr = expression(size)
        if expr.is_Integer or expr in self._known:
            return
        self._known[expr] = value
        if form := linear_form(expr):
            self._known.setdefault(form[0], (value - form[2]) // form[1])

    def evaluate(self, size: Any) -> Dim | None:
        return self._evaluate(expression(size))

    def _evaluate(self, expr: Any) -> Dim | None:
        if expr.is_Integer:
            return int(expr)
        if expr not in self._known:
            function = _FUNCTIONS.get(type(expr).__name__)
            operands = [self._evaluate(part) for part in expr.args]
            known = [operand for operand in operands if operand is not None]
            if function is None or len(known) < len(operands) or (function is operator.pow and hint(known[1]) < 0):
                return None
            self._known[expr] = functools.reduce(function, known)
        return self._known[expr]

    def annotate(self, value: Value, shape: Sequence[Any]) -> None:
        """Tells a value which of its axes are fixed and which equal other values' axes, and binds any new symbols."""
        sizes: list[Dim] = []
        for axis, size in enumerate(shape):
            known = self.evaluate(size) if value.dynamic else value.hints[axis]
            if known is None or hint(known) != value.hints[axis]:
                known = value.shape[axis]
            self.bind(size, known)
            sizes.append(known)
        value.learn(sizes)
