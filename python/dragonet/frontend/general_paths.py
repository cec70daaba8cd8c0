"""Keeps PyTorch's own shortcuts from narrowing the sizes that a trace holds for."""

import contextlib
from collections.abc import Iterator
from typing import Any

import sympy
import torch
from torch.fx.experimental import symbolic_shapes


def _compares_two_sizes(condition: Any) -> bool:
    if not isinstance(condition, torch.SymBool):
        return False
    relations = condition.node.expr.atoms(sympy.Rel)
    return bool(relations) and all(
        isinstance(relation, sympy.Eq | sympy.Ne) and not any(side.is_number for side in relation.args)
        for relation in relations
    )


@contextlib.contextmanager
def taking_general_paths() -> Iterator[None]:
    """PyTorch asks whether two sizes are equal, as a crop's and its stride, to skip a copy or to record a layout.

    The example's answer would become a guard, though it has a default that suits any size. A model's own `if` asks in
    another way, and still leaves its guard.
    """
    shapes: Any = symbolic_shapes
    original = getattr(shapes, "_guard_or", None)
    if original is None:
        yield
        return

    def answer(condition: Any, default: bool) -> Any:
        if not _compares_two_sizes(condition):
            return original(condition, default)
        return default != shapes.statically_known_true(torch.sym_not(condition) if default else condition)

    shapes._guard_or = answer
    try:
        yield
    finally:
        shapes._guard_or = original
