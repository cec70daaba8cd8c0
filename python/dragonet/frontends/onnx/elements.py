"""Arithmetic on shapes. The elements of a small tensor that came from a shape are tracked one by one."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..torch.builder import Dim, larger, product, smaller
from .sizes import Sizes

Elements = npt.NDArray[Any]
MOST_ELEMENTS = 64

_MOVING = {"reshape", "expand", "transpose", "slice", "concat"}
_ARITHMETIC: dict[str, Callable[..., Dim]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "maximum": larger,
    "minimum": smaller,
}
# For each comparison a ? b: the SymPy property of a - b that decides it.
_COMPARISONS = {
    "eq": "is_zero",
    "lt": "is_negative",
    "le": "is_nonpositive",
    "gt": "is_positive",
    "ge": "is_nonnegative",
}


def as_elements(items: Sequence[Any], shape: Sequence[int]) -> Elements:
    return np.array(items, object).reshape(tuple(shape))


def _is_fixed(*arrays: Elements) -> bool:
    return all(isinstance(item, int) for array in arrays for item in array.flat)


def _moved(op: str, operands: Sequence[Elements], attributes: Mapping[str, Any]) -> Elements:
    """Runs the operator on the elements' indices, to find where it moves each element."""
    pool: list[Dim] = []
    positions = []
    for operand in operands:
        positions.append(np.arange(len(pool), len(pool) + operand.size).reshape(operand.shape))
        pool += operand.flat
    (moved,) = _core.evaluate(op, dict(attributes), positions)
    return as_elements([pool[position] for position in moved.flat], moved.shape)


def _each(function: Callable[..., Any], operands: Sequence[Elements]) -> Elements | None:
    together = np.broadcast(*operands)
    items = [function(*row) for row in together]
    return None if any(item is None for item in items) else as_elements(items, together.shape)


def follow(
    sizes: Sizes, op: str, operands: Sequence[Elements], attributes: Mapping[str, Any], are_integers: bool
) -> Elements | None:
    """Returns the elements of an operator's result, or None if they are known only at run time."""
    if op in _MOVING:
        return _moved(op, operands, attributes)
    if op == "gather" and _is_fixed(operands[1]):
        return np.asarray(np.take(operands[0], operands[1].astype(np.int64), attributes["axis"]), object)
    if op == "cast":
        return operands[0] if attributes["dtype"] in ("int64", "int32", "float32", "float64") else None
    if op == "where" and _is_fixed(operands[0]):
        return _each(lambda condition, yes, no: yes if condition else no, operands)
    if not are_integers:
        return None
    if op in _ARITHMETIC:
        return _each(_ARITHMETIC[op], operands)
    if op in _COMPARISONS:
        return _each(lambda a, b: getattr(sizes.difference(a, b), _COMPARISONS[op]), operands)
    if op in ("trunc_div", "remainder", "fmod") and 0 not in operands[1]:
        divide = operator.floordiv if op == "trunc_div" else operator.mod
        is_plain = op == "remainder" or all(sizes.is_nonnegative(item) for side in operands for item in side.flat)
        return _each(divide, operands) if is_plain else None
    if op == "prod" and operands[0].ndim == 1:
        return as_elements([product(operands[0].flat)], [1])
    return None
