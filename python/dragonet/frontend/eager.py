"""Holds an exported graph against the module itself, since export can silently trace something else."""

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._core import Error
from ..accuracy import agreement
from ..quiet import quietly
from . import boundary
from .examples import graph_inputs, run_graph
from .export import Call, ExportedMethod


@contextlib.contextmanager
def _as_export_sees_it() -> Iterator[None]:
    # PyTorch's fused Transformer path gives zeros at padded positions, where the plain one computes them.
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with quietly(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)


def _run_module(method: ExportedMethod, call: Call, times: int) -> list[list[Any]] | None:
    """The results of successive calls on a copy; None if the module cannot be copied or run."""
    assert method.module is not None
    written = {spec.target for spec in method.program.graph_signature.output_specs}
    shared = {id(weight): weight for name, weight in method.module.named_parameters() if name not in written}

    def cloned(tree: Any) -> Any:
        return pytree.tree_map_only(torch.Tensor, torch.clone, tree)

    # A closure in the copy may still reach the original's state.
    states = [(state, state.clone()) for name, state in method.module.named_buffers() if name in written]
    try:
        with _as_export_sees_it():
            module = copy.deepcopy(method.module, shared)
            return [pytree.tree_leaves(cloned(module(*cloned(call[0]), **cloned(call[1])))) for _ in range(times)]
    except Exception:
        return None
    finally:
        for state, before in states:
            if not torch.equal(state, before):
                state.detach().copy_(before)


def _same(expected: Sequence[Any], actual: Sequence[Any]) -> bool:
    def alike(want: Any, got: Any) -> bool:
        if not isinstance(want, torch.Tensor) or not isinstance(got, torch.Tensor):
            return bool(want == got or want != want)
        decibels, largest_error = agreement(want, got)
        return decibels >= 25 or largest_error <= 1e-5

    return len(expected) == len(actual) and all(map(alike, expected, actual))


def expect_faithful(method: ExportedMethod, call: Call, traced: Sequence[Any], has_state: bool) -> None:
    """`traced` is the exported graph's result for `call`."""
    results = _run_module(method, call, 1 if has_state else 2) if method.module is not None else None
    advice = "Keep what changes in buffers, update them in place (self.cache.copy_(new)), or pass check=False"
    if results and not _same(results[0], traced):
        raise Error(
            f"torch.export traced {method.name} wrongly: its graph and the module differ on the example. {advice}"
        )
    if results and not _same(results[-1], traced):
        raise Error(f"{method.name} changes from call to call through something that torch.export cannot see. {advice}")


def exclude_untraced_sizes(method: ExportedMethod, extents: Sequence[dict[str, Any]]) -> None:
    """Export traces a size that varies as if it were 2 or more, and so misses a branch such as `if length > 1`."""
    may_be_one = {extent["symbol"] for extent in extents if extent["least"] <= extent["scale"] + extent["offset"]}
    excluded = {symbol for symbol in may_be_one if symbol and not _works_at_size_one(method, symbol)}
    for extent in extents:
        if extent["symbol"] in excluded:
            extent["least"] = max(extent["least"], 2 * extent["scale"] + extent["offset"])


def _works_at_size_one(method: ExportedMethod, symbol: str) -> bool:
    program = method.original
    if method.module is None or method.example is None:
        return True
    narrowed = {}
    for node, value in zip(
        boundary.user_inputs(program), boundary.flat_inputs(program, method.name, method.example), strict=True
    ):
        part = value
        for extent in boundary.extents(program, node.meta.get("val")):
            if extent["symbol"] == symbol:
                part = part.narrow(extent["axis"], 0, max(extent["scale"] + extent["offset"], 0)).contiguous()
        narrowed[id(value)] = part
    call: Call = pytree.tree_map(lambda leaf: narrowed.get(id(leaf), leaf), method.example)
    results = _run_module(method, call, 1)
    # The functional graph writes to nothing.
    inputs = [narrowed[id(value)] for value in boundary.flat_inputs(program, method.name, method.example)]
    try:
        traced = run_graph(method.program.graph_module, graph_inputs(method.program, inputs))[0]
    except Error:
        return False
    return results is None or _same(results[0], boundary.user_outputs(method.program, traced))
