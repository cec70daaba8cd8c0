"""Keeps PyTorch's own shortcuts from narrowing the sizes for which a trace is valid.

PyTorch tests whether two sizes are equal, such as a crop's width and its stride, to skip a copy or to record a layout.
The answer for the example would become a guard. An `if` in the model goes through a different function, and still
leaves its guard.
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
    """Whether an expression contains a stride, which PyTorch writes as a product of max(1, size)."""
    return any(type(part).__name__ == "Max" and 1 in part.args for part in sympy.preorder_traversal(expr))


@contextlib.contextmanager
def taking_general_paths() -> Iterator[None]:
    guard_or, guard_bool = getattr(symbolic_shapes, "_guard_or", None), SymNode.guard_bool

    def by_default(condition: Any, default: bool) -> Any:
        """Answers a comparison of two sizes with PyTorch's default, which is right for any size."""
        if guard_or and not (isinstance(condition, torch.SymBool) and _compares_two_sizes(condition.node.expr)):
            return guard_or(condition, default)
        return default != symbolic_shapes.statically_known_true(torch.sym_not(condition) if default else condition)

    def as_if_strided(node: Any, cpp_file: str, line: int) -> Any:
        """PyTorch's C++ code has no default when it tests for contiguity.

        Answering no makes a copy, which always works.
        """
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
