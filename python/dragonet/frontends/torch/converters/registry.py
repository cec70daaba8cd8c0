"""The table of converters. A converter writes one PyTorch operator in terms of Dragonet's operators:

    @converts("leaky_relu")
    def leaky_relu(g: Builder, x: Value, slope: float) -> Value:
        return x.apply("leaky_relu", alpha=slope)

Put it in the module of its family in this folder. A new module must be imported in __init__.py. ../builder.py has the
methods of `Builder` and `Value`.

A converter takes the builder, and then the operator's arguments by position, in the order of its schema and with the
defaults filled in. `torch.ops.aten.leaky_relu.default._schema` shows a schema. A tensor arrives as a `Value`, an
integer that varies as a `Size`, and anything else as it is. The arguments in `_DESCRIPTIVE` are left out, since they
only describe the result: read `g.dtype` or `g.result` instead.

It returns a `Value`, or a list or tuple of them for several results, with None for one that inference never uses. Each
is cast to the dtype that export recorded, and checked against the recorded shape. To refuse a case, raise
`UnsupportedError`. If its message is one plain string, `make operators` lists it in docs/operators.md.

An operator that has a converter is never decomposed. For any other, PyTorch's decompositions are tried.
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
    """Registers a converter for some operators.

    A name is an ATen operator with all its overloads ("add"), or one overload ("add.Tensor"), which takes precedence.
    An operator outside ATen has its namespace in front, as in "prims::iota" or "torchvision::nms".
    """

    def register(converter: C) -> C:
        CONVERTERS.update({name if "::" in name else f"aten::{name}": converter for name in names})
        return converter

    return register


def find_converter(target: Any) -> Converter | None:
    """Returns the converter for a node's target, or None. An operator that mutates an argument never has one."""
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    return CONVERTERS.get(f"{target._schema.name}.{target._overloadname}") or CONVERTERS.get(target._schema.name)


def bound_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Returns all of an operator's arguments by name, in the schema's order and with the defaults filled in."""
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
    """Casts a converter's 16-bit float arguments to fp32. Place it below `@converts`.

    Use it for a formula of several steps, since PyTorch does not round to 16 bits between them.
    """

    @functools.wraps(converter)
    def convert(g: Builder, *args: Any) -> Any:
        return converter(g, *(arg.to(widened(arg.dtype)) if isinstance(arg, Value) else arg for arg in args))

    return convert


def traced_input(g: Builder) -> Any:
    """Returns the fake tensor that export recorded for the node's first argument."""
    argument = g.node.args[0]
    assert isinstance(argument, torch.fx.Node)
    return argument.meta["val"]


def fixed(size: Any, what: str) -> int:
    """Returns a size that must be known at compile time, and refuses a dynamic one. `what` names it in the error."""
    if not isinstance(size, int):
        raise UnsupportedError(f"{what} cannot be dynamic")
    return size
