"""Keeps PyTorch's own shortcuts from narrowing the sizes that a trace holds for.

PyTorch asks whether two sizes are equal, such as a crop's width and its stride, to skip a copy or to record a layout.
The example's answer would become a guard. A model's own `if` asks in another way, and still leaves its guard.
"""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import sympy
import torch
from torch.fx.experimental import symbolic_shapes
from torch.fx.experimental.sym_node import SymNode

from .istft_length import tracing_istft_lengths


def _compares_two_sizes(expr: Any) -> bool:
    return any(not any(side.is_number for side in relation.args) for relation in expr.atoms(sympy.Eq, sympy.Ne))


def _has_a_stride(expr: Any) -> bool:
    """A stride is a product of max(1, size)."""
    return any(type(part).__name__ == "Max" and 1 in part.args for part in sympy.preorder_traversal(expr))


@contextlib.contextmanager
def taking_general_paths() -> Iterator[None]:
    guard_or, guard_bool = getattr(symbolic_shapes, "_guard_or", None), SymNode.guard_bool

    def by_default(condition: Any, default: bool) -> Any:
        """The default suits any size."""
        if guard_or and not (isinstance(condition, torch.SymBool) and _compares_two_sizes(condition.node.expr)):
            return guard_or(condition, default)
        return default != symbolic_shapes.statically_known_true(torch.sym_not(condition) if default else condition)

    def as_if_strided(node: Any, cpp_file: str, line: int) -> Any:
        """C++ has no default when it asks whether a tensor is contiguous, but a copy suits any size."""
        expr = node.expr
        if cpp_file and isinstance(expr, sympy.Eq | sympy.Ne) and _compares_two_sizes(expr) and _has_a_stride(expr):
            return by_default(torch.SymBool(node), isinstance(expr, sympy.Ne))
        return guard_bool(node, cpp_file, line)

    with (
        mock.patch.object(symbolic_shapes, "_guard_or", by_default, create=True),
        mock.patch.object(SymNode, "guard_bool", as_if_strided),
        tracing_istft_lengths(),
    ):
        yield
