"""Operators from outside PyTorch. They keep their names, and run the user's own kernels."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from ..builder import Builder, Size, UnsupportedError, Value, dtype_name
from ..symbols import Symbols
from .registry import bound_arguments, find_converter


def is_custom(target: Any) -> bool:
    return (
        isinstance(target, torch._ops.OpOverload)
        and target.namespace not in ("aten", "prims")
        and not find_converter(target)
    )


def _as_inputs(g: Builder, name: str, argument: Any) -> list[Value]:
    if isinstance(argument, Value):
        return [argument]
    if isinstance(argument, Size):
        return [argument.value]
    if argument is None:
        return [g.full([0], 0, torch.float32)]
    if isinstance(argument, str):
        return [g.constant(torch.tensor(list(argument.encode()), dtype=torch.uint8))]
    items = argument if isinstance(argument, Sequence) else [argument]
    if items and all(isinstance(item, Value) for item in items):
        return list(items)
    if not all(isinstance(item, bool | int | float) for item in items):
        raise UnsupportedError(
            f"its argument '{name}' must be a tensor, a string, or numbers that are known at compile time"
        )
    kinds = {type(item) for item in items}
    dtype = torch.float64 if float in kinds else torch.bool if kinds == {bool} else torch.int64
    return [g.constant(torch.tensor(argument, dtype=dtype))]


def convert_custom(g: Builder, symbols: Symbols, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    several = isinstance(g.result, tuple | list)
    results = g.result if several else [g.result]
    if not all(isinstance(result, torch.Tensor) for result in results):
        raise UnsupportedError("a custom operator must return tensors")
    sizes = [symbols.evaluate(size) for result in results for size in result.shape]
    if None in sizes:
        raise UnsupportedError("the shapes that a custom operator returns must follow from those of its inputs")
    inputs = [value for item in bound_arguments(target, args, kwargs).items() for value in _as_inputs(g, *item)]
    types = {"dtypes": [dtype_name(result.dtype) for result in results], "ranks": [result.ndim for result in results]}
    values = g.emit_all("custom", *inputs, kernel=target._schema.name, **types, sizes=sizes)
    return values if several else values[0]
