"""Python numbers that a model computes from sizes or data, and the model's assertions about them."""

import operator
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, Size, UnsupportedError, Value, dtype_name, larger, product, smaller
from .registry import converts

_ON_SIZES: dict[Any, Any] = {
    **{function: function for function in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)},
    **{function: function for function in (operator.neg, operator.pow)},
    torch.sym_max: larger,
    max: larger,
    torch.sym_min: smaller,
    min: smaller,
}
_RENAMED = {
    "truediv": "div",
    "floordiv": "floor_div",
    "mod": "remainder",
    "and_": "bitwise_and",
    "or_": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "shift_left",
    "rshift": "shift_right",
    "not": "logical_not",
    "not_": "logical_not",
    "max": "maximum",
    "min": "minimum",
    "int": "trunc",
}


def convert_number_function(g: Builder, function: Any, args: Sequence[Any]) -> Any:
    """Converts a Python function of numbers, such as operator.add or torch.sym_max."""
    name = getattr(function, "__name__", "").removeprefix("_").removeprefix("sym_")
    if name == "sum":
        return sum(args[0] if isinstance(args[0], Sequence) else args)
    if not any(isinstance(arg, Size | Value) for arg in args):
        return function(*args)
    if (
        function in _ON_SIZES
        and isinstance(g.result, torch.SymInt)
        and all(isinstance(arg, int | Size) for arg in args)
    ):
        return _ON_SIZES[function](*args)
    if name == "ite":
        return g.where(g.tensor(args[0], torch.bool), args[1], args[2], _dtype_for(args[1:]))
    first, *others = (
        g.tensor(arg, torch.float64 if name in ("truediv", "float") else _dtype_for(args)) for arg in args
    )
    if isinstance(g.result, torch.SymFloat):
        first = first.to(torch.float64)
    result = first if name in ("float", "pos") else first.apply(_RENAMED.get(name, name), *others)
    # The example's shapes depend on these numbers, so their example values are computed too.
    examples = [arg.example if isinstance(arg, Size | Value) else arg for arg in args]
    if None not in examples:
        result.example = function(*examples)
    is_size = isinstance(g.result, torch.SymInt) and result.example is not None
    return Size(result.to(torch.int64), int(result.example)) if is_size else result


def _dtype_for(args: Sequence[Any]) -> torch.dtype:
    kinds = [arg.dtype if isinstance(arg, Value) else type(arg) for arg in args]
    if any(kind in (float, torch.float64) for kind in kinds):
        return torch.float64
    return torch.bool if all(kind in (bool, torch.bool) for kind in kinds) else torch.int64


@converts("sym_size.int")
def size(g: Builder, x: Value, axis: int) -> Dim:
    return x.shape[axis]


@converts("sym_numel")
def numel(g: Builder, x: Value) -> Dim:
    return product(x.shape)


@converts("sym_stride.int")
def stride(g: Builder, x: Value, axis: int) -> Dim:
    return product(x.shape[x.axis(axis) + 1 :])


@converts("sym_storage_offset")
def storage_offset(g: Builder, x: Value) -> Dim:
    """In Dragonet every tensor is dense, and starts at the beginning of its own storage."""
    return 0


@converts("_local_scalar_dense", "item")
def item(g: Builder, x: Value) -> Any:
    if x.constant is not None:
        return x.constant.item()
    number = g.emit("cast", x.reshape(), dtype=dtype_name(torch.float64 if x.dtype.is_floating_point else x.dtype))
    number.example = g.example
    return number


@converts("_assert_scalar", "_assert_async", "_functional_assert_async")
def check(g: Builder, condition: Any, message: str = "", token: Any = None) -> None:
    if isinstance(condition, Value):
        condition.apply(
            "assert", message=message.partition(" on node ")[0].removeprefix("Runtime assertion failed for expression ")
        )
    elif not condition:
        raise UnsupportedError(f"these shapes fail a check in the model: {message}")


@converts("sym_constrain_range", "sym_constrain_range_for_size", "_assert_tensor_metadata", "_print")
def ignored(g: Builder, *args: Any) -> None:
    """These need no node. Export also writes each range constraint as an assertion, which `check` converts."""
