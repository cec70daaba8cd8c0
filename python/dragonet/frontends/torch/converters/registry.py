"""A converter takes the builder, then the operator's arguments in its schema's order with the defaults filled in.

Those that only describe the result are left out, as `g.result` does. Whatever it returns is cast to the dtype that
export recorded, and checked against the recorded shape. An operator with a converter is never decomposed.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from ..builder import Builder, UnsupportedError, Value, widened

Converter = Callable[..., Any]
C = TypeVar("C", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
_DESCRIPTIVE = {
    "dtype",
    "layout",
    "device",
    "pin_memory",
    "memory_format",
    "non_blocking",
    "generator",
    "requires_grad",
}


def converts(*names: str) -> Callable[[C], C]:
    """A name is an ATen operator ("add") or one overload ("add.Tensor"); PyTorch's primitives start with "prims::"."""

    def register(converter: C) -> C:
        CONVERTERS.update({name if "::" in name else f"aten::{name}": converter for name in names})
        return converter

    return register


def find_converter(target: Any) -> Converter | None:
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return CONVERTERS.get(f"{target._schema.name}.{target._overloadname}") or CONVERTERS.get(target._schema.name)


def bound_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {
        argument.name: args[i] if i < len(args) else kwargs.get(argument.name, argument.default_value)
        for i, argument in enumerate(target._schema.arguments)
    }


def call_converter(
    converter: Converter, g: Builder, target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    return converter(
        g, *(value for name, value in bound_arguments(target, args, kwargs).items() if name not in _DESCRIPTIVE)
    )


def in_fp32(converter: Converter) -> Converter:
    """For a formula of several steps, between which PyTorch does not round to 16 bits."""

    @functools.wraps(converter)
    def convert(g: Builder, *args: Any) -> Any:
        return converter(g, *(arg.to(widened(arg.dtype)) if isinstance(arg, Value) else arg for arg in args))

    return convert


def traced_input(g: Builder) -> Any:
    """What export recorded of the node's first argument."""
    argument = g.node.args[0]
    assert isinstance(argument, torch.fx.Node)
    return argument.meta["val"]


def fixed(size: Any, what: str) -> int:
    if not isinstance(size, int):
        raise UnsupportedError(f"{what} cannot be dynamic")
    return size
