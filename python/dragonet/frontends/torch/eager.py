"""Runs the user's module in eager mode, and restores its state afterwards."""

import contextlib
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ...accuracy import agreement
from ...quiet import quietly
from .snapshot import Snapshot

# Export changes PyTorch's global state while it runs, and both export and trial calls change the module.
TORCH_LOCK = threading.RLock()
# Two correct ways of computing a result agree to at least this SQNR, even in bfloat16.
SAME_DECIBELS = 25.0


@contextlib.contextmanager
def restored(modules: Iterable[torch.nn.Module], written: Collection[object] = ()) -> Iterator[Snapshot]:
    """Undoes whatever the block changes in the modules. `written` is as for `Snapshot`."""
    with TORCH_LOCK, quietly(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        snapshot = Snapshot(modules, written)
        try:
            yield snapshot
        finally:
            snapshot.restore()


def start_again(snapshot: Snapshot) -> None:
    """Resets the modules' state and PyTorch's random seed, so that each trial starts from the same point."""
    snapshot.restore()
    torch.default_generator.manual_seed(0x5EED)


def cloned(tree: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, tree)


def call_module(module: torch.nn.Module, call: Sequence[Any]) -> list[Any] | None:
    """Returns the leaves of the module's result, or None if the call fails. Call it only inside `restored`."""
    # PyTorch's fused Transformer path gives zeros at padded positions, where the plain one computes them.
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        leaves: list[Any] = pytree.tree_leaves(cloned(module(*cloned(call[0]), **cloned(call[1]))))
    except Exception:
        return None
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
    return leaves


def varied(call: Any, gain: float = 1.0) -> Any:
    """Returns a call with the same shapes and different, probably valid values. An example of zeros hides most bugs."""
    generator = torch.Generator().manual_seed(0)

    def vary(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_floating_point() or tensor.is_complex():
            return ((tensor + torch.rand(tensor.shape, generator=generator).to(tensor)) * (gain / 2)).to(tensor.dtype)
        if tensor.numel() == 1 and tensor.dtype in (torch.int32, torch.int64):
            return (tensor - 1).abs()
        return tensor.roll(1) if tensor.dim() and tensor.dtype != torch.uint16 else tensor

    return pytree.tree_map_only(torch.Tensor, vary, call)


def decibels_between(expected: Sequence[Any], actual: Sequence[Any]) -> float:
    """Returns the SQNR of the worst result. A difference in anything but a tensor's values gives minus infinity."""

    def measure(want: Any, got: Any) -> float:
        if not isinstance(want, torch.Tensor) or not isinstance(got, torch.Tensor):
            alike = type(want) is type(got) and (want == got or want != want)
            return torch.inf if alike else -torch.inf
        if want.shape != got.shape:
            return -torch.inf
        if want.dtype == got.dtype and torch.equal(want, got):
            return torch.inf
        decibels, largest_error = agreement(want, got)
        return torch.inf if largest_error <= 1e-5 else decibels

    return min(map(measure, expected, actual), default=torch.inf) if len(expected) == len(actual) else -torch.inf
