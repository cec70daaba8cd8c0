"""Converts torch.cond and torch.while_loop. Each branch, loop condition and loop body becomes an internal method."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx.node import Node
from torch.utils import _pytree as pytree

from ..._core import Error
from . import boundary
from .builder import Builder, Size, UnsupportedError, Value, stored_type
from .examples import run_graph
from .walker import Walker


@dataclasses.dataclass(frozen=True)
class Part:
    """A converted branch, loop condition or loop body."""

    walker: Walker
    inputs: list[Value]
    outputs: list[Value]
    example: list[Any]
    expected: list[Any] | None  # PyTorch's results for `example`, or None if the model's example does not reach it.


def as_value(g: Builder, result: Any) -> Value:
    """Returns a node's result as a value of the graph, even if it is a size or a Python number."""
    if isinstance(result, Value):
        return result
    return result.value if isinstance(result, Size) else g.constant(boundary.as_tensor(result))


def convert_control_flow(
    walker: Walker, loops: bool, args: Sequence[Any], add_part: Callable[[Part], int]
) -> list[Value]:
    """Emits a "while" if `loops`, and otherwise an "if". `add_part` adds a part to the model, and returns its index."""
    g = walker.g
    if loops:
        parts, changing, fixed = args[:2], list(args[2]), list(args[3])
        condition = []
    else:
        parts, changing, fixed = args[1:3], [], list(args[3])
        condition = [as_value(g, args[0])]
    operands = [*changing, *fixed]
    # Weights stay constants inside the parts, where the backends can pack them.
    passed = [
        i < len(changing) or isinstance(operand, Size) or (isinstance(operand, Value) and operand.constant is None)
        for i, operand in enumerate(operands)
    ]
    examples = [getattr(operand, "example", operand) for operand in operands]
    indices, results = [], []
    for module in parts:
        if part := _convert_part(walker, module, operands, passed, examples):
            indices.append(add_part(part))
            results = part.outputs
    if walker.host.problems:
        raise UnsupportedError("it holds an operator that cannot be compiled")
    first, second = indices
    inputs = [as_value(g, operand) for operand, keep in zip(operands, passed, strict=True) if keep]
    traced = pytree.tree_leaves(g.result)
    real = pytree.tree_leaves(g.example) if g.example is not None else [None] * len(results)
    types = [
        stored_type(result.dtype, getattr(example, "shape", result.hints))
        for result, example in zip(results, real, strict=True)
    ]
    values = g.emit_all("while" if loops else "if", *condition, *inputs, first=first, second=second, results=types)
    for value, fake in zip(values, traced, strict=True):
        value.dynamic = any(not isinstance(size, int) for size in getattr(fake, "shape", []))
        g.graph.set_dynamic(value.index, value.dynamic)
    return values


def _convert_part(
    caller: Walker,
    module: torch.fx.GraphModule,
    operands: Sequence[Any],
    passed: Sequence[bool],
    examples: Sequence[Any],
) -> Part | None:
    """Returns None once any operator has failed to convert. `passed` marks the operands that are inputs."""
    expected: Any = None
    real: dict[Node, Any] = {}
    if all(example is not None for example in examples):
        # A branch need not work on inputs that select the other branch.
        with contextlib.suppress(Error):
            expected, real = run_graph(module, examples, keep_all=True)
    walker = Walker(caller.host, module, real)
    walker.g.module, walker.g.source = caller.g.module, caller.g.source
    inputs = []
    for node, operand, is_input in zip(module.graph.find_nodes(op="placeholder"), operands, passed, strict=True):
        if is_input:
            value = as_value(caller.g, operand)
            inputs.append(walker.add_input(node, value.dtype, value.hints, value.dynamic))
        else:
            walker.add_constant(node, operand.constant if isinstance(operand, Value) else operand)
    results = walker.run()
    if caller.host.problems:
        return None
    outputs = [as_value(walker.g, result) for result in results]
    if expected is None:
        return Part(walker, inputs, outputs, [], None)
    example = [value for value, keep in zip(examples, passed, strict=True) if keep]
    return Part(walker, inputs, outputs, example, pytree.tree_leaves(expected))
