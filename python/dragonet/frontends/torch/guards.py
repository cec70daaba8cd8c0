"""Turns export's assumptions about dynamic sizes, such as the branch that `if x.shape[0] % 2` took, into assertions.

The assumptions come as Python source, perhaps from a file, so they are parsed and never executed.
"""

import ast
import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import torch

from ...runtime.structure import Nest
from .builder import Builder, UnsupportedError, Value
from .converters.numbers import convert_number_function

_OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Not: operator.not_,
}
_FUNCTIONS: dict[str, Any] = {
    function.__name__: function
    for function in (max, min, abs, int, float, round, math.floor, math.ceil, math.trunc, math.sqrt)
}


def _nested(spec: Nest, values: Iterator[Any]) -> Any:
    if "items" not in spec:
        return spec["value"] if spec["kind"] == "constant" else next(values)
    items = [_nested(item, values) for item in spec["items"]]
    return {**dict(enumerate(items)), **dict(zip(spec.get("keys", []), items, strict=False))}


class _Reader:
    """Converts the syntax tree of a guard to values in the graph."""

    def __init__(self, g: Builder, parameters: dict[Any, Any]) -> None:
        self.g, self.parameters = g, parameters

    def parameter(self, name: str) -> Any:
        """Export names the items of `*args` args_0 and so on, and those of `**kwargs` by their keys."""
        numbered = {
            i: self.parameters[f"{name}_{i}"] for i in range(len(self.parameters)) if f"{name}_{i}" in self.parameters
        }
        return self.parameters.get(name, numbered or self.parameters)

    def call(self, function: Any, *operands: ast.expr) -> Any:
        return convert_number_function(self.g, function, [self.read(operand) for operand in operands])

    def read(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Subscript(ast.Name("L"), ast.Constant(str(name))):
                return self.parameter(name)
            case ast.Subscript(container, key):
                return self.read(container)[self.read(key)]
            case ast.Call(ast.Attribute(tensor, "size"), []):
                return self.read(tensor).shape
            case ast.Call(ast.Name(name) | ast.Attribute(_, name), operands):
                return self.call(_FUNCTIONS[name.removeprefix("_").removeprefix("sym_")], *operands)
            case ast.Attribute(container, name):
                return self.read(container)[name]
            case ast.BinOp(left, op, right):
                return self.call(_OPERATORS[type(op)], left, right)
            case ast.Compare(left, [comparison], [right]):
                return self.call(_OPERATORS[type(comparison)], left, right)
            case ast.UnaryOp(op, operand):
                return self.call(_OPERATORS[type(op)], operand)
            case ast.BoolOp(op, operands):
                return functools.reduce(
                    lambda a, b: convert_number_function(self.g, _OPERATORS[type(op)], [a, b]), map(self.read, operands)
                )
        raise LookupError(ast.dump(node))


def add_guards(g: Builder, program: torch.export.ExportedProgram, nesting: Nest, inputs: list[Any]) -> None:
    reader = _Reader(g, _nested(nesting, iter(inputs)))
    g.result, g.module, g.source = None, "", ""
    for code in getattr(program, "_guards_code", []):
        # A program accepts inputs with any strides.
        if ".stride()" in code or ".storage_offset()" in code:
            continue
        shown = code.replace("L['", "").replace("']", "", code.count("L['")).replace(".size()", ".shape")
        try:
            holds = reader.read(ast.parse(code, mode="eval").body)
        except (SyntaxError, LookupError, TypeError, AttributeError):
            raise UnsupportedError(
                f"torch.export traced the model only for inputs where {shown}, a condition that Dragonet cannot "
                "check; make those sizes static"
            ) from None
        if isinstance(holds, Value):
            holds.apply(
                "assert",
                message=f"torch.export traced the model only for inputs where {shown}; compile it for these shapes too",
            )
        elif not holds:
            raise UnsupportedError(
                f"torch.export traced the model only for inputs where {shown}, but the example or an entry of "
                "`shapes` does not meet that condition; change that input, or export the model for it separately"
            )
