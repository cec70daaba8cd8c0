"""Decides whether a program may accept 0 or 1 for a dynamic size.

Export traces a dynamic size as if it were 2 or more, and so misses a branch such as `if length > 1`. A program
therefore accepts 0 and 1 only where its results are known to be right.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._core import Error
from . import boundary, eager
from .examples import GraphSession
from .export import Call, ExportedMethod, nodes_of
from .snapshot import Snapshot

_Extent = dict[str, Any]


def _size(extent: _Extent, count: int) -> int:
    size: int = extent["scale"] * count + extent["offset"]
    return size


def _narrowed(method: ExportedMethod, call: Call, counts: Mapping[str, int]) -> Call:
    """Returns the call with its dynamic axes cut down to the sizes that `counts` gives their symbols."""
    program, parts = method.original, {}
    for node, value in zip(
        boundary.user_inputs(program), boundary.flat_inputs(program, method.name, call), strict=True
    ):
        parts[id(value)] = value
        for extent in boundary.extents(program, node.meta.get("val")):
            if extent["symbol"] in counts:
                size = min(max(_size(extent, counts[extent["symbol"]]), 0), value.shape[extent["axis"]])
                parts[id(value)] = parts[id(value)].narrow(extent["axis"], 0, size).contiguous()
    narrowed: Call = pytree.tree_map(lambda leaf: parts.get(id(leaf), leaf), call)
    return narrowed


def _agrees(method: ExportedMethod, call: Call, snapshot: Snapshot) -> bool | None:
    """Whether the module and its graph give the same results and state; None if the graph does not run."""
    assert method.module is not None
    eager.start_again(snapshot)
    session = GraphSession([method])
    try:
        traced = session.call(method, call)
        # Decomposition takes its own branches on sizes, and the decomposed graph is the one that gets compiled.
        decomposed = GraphSession([method], as_compiled=True).call(method, call)
    except Error:
        return None
    states = {name: session.value_of(tensor) for name, tensor in method.written.items()}
    eager.start_again(snapshot)
    result = eager.call_module(method.module, call)
    if result is None:
        return False
    if method.is_random:
        decomposed = [
            want if _shape(want) == _shape(got) else got for want, got in zip(traced, decomposed, strict=True)
        ]
    tensors = dict(
        (*method.module.named_buffers(remove_duplicate=False), *method.module.named_parameters(remove_duplicate=False))
    )
    pairs = [(result, traced), (result, decomposed), ([tensors[name] for name in states], list(states.values()))]
    return all(eager.decibels_between(*pair) >= eager.SAME_DECIBELS for pair in pairs)


def _shape(value: Any) -> Any:
    return value.shape if isinstance(value, torch.Tensor) else None


def _tried_on_module(method: ExportedMethod, allowed: Mapping[str, int]) -> dict[str, int]:
    """Returns the least value of each symbol at which the graph still agrees with the module."""
    assert method.module is not None and method.example is not None
    least, calls = dict(allowed), (method.example, eager.varied(method.example))
    with eager.restored([method.module], method.written_identities) as snapshot:

        def works(counts: Mapping[str, int]) -> bool | None:
            example, other = (_narrowed(method, call, counts) for call in calls)
            return _agrees(method, example, snapshot) and _agrees(method, other, snapshot) is not False

        # A branch may test several small sizes at once, and some sizes can only shrink together, as a mask's do.
        groups = (group for count in sorted({1, 2, len(least)}) for group in itertools.combinations(least, count))
        shown: set[str] = set()
        for group in groups:
            if all(least[symbol] <= 1 for symbol in group):
                verdict = works(dict.fromkeys(group, 1))
                shown.update(group if verdict else ())
                least.update(dict.fromkeys(group, 2) if verdict is False else {})
        least.update(dict.fromkeys(least.keys() - shown, 2))
        least.update({symbol: 1 for symbol in least if least[symbol] == 0 and not works({symbol: 0})})
    return least


def _has_only_torchs_layers(method: ExportedMethod) -> bool:
    """Whether the model consists only of torch.nn's own layers, none of which treats a small size differently."""
    stacks = [node.meta.get("nn_module_stack") for node in nodes_of(method.original)]
    return all(
        stack and all(str(kind).startswith("torch.nn.modules.") for _, kind in stack.values()) for stack in stacks
    )


def _vouched_for(method: ExportedMethod, allowed: Mapping[str, int]) -> dict[str, int]:
    """Returns the least value of each symbol that the user vouches for, by Dim(min=1) or by so small an example."""
    program = method.original
    least = {symbol: 1 if count == 1 else 2 for symbol, count in allowed.items()}
    for call in filter(None, (version.example for version in (method, *method.listed))):
        inputs = boundary.flat_inputs(program, method.name, call)
        for node, value in zip(boundary.user_inputs(program), inputs, strict=True):
            for extent in boundary.extents(program, node.meta.get("val")):
                if extent["symbol"] in least:
                    count = (value.shape[extent["axis"]] - extent["offset"]) // extent["scale"]
                    least[extent["symbol"]] = min(least[extent["symbol"]], count)
    return least


def exclude_untraced_sizes(method: ExportedMethod, extents: Sequence[_Extent]) -> list[str]:
    """Raises the extents' lower bounds to sizes that are known to work, and returns any warnings."""
    allowed: dict[str, int] = {}
    for extent in extents:
        if extent["symbol"] and extent["least"] <= _size(extent, 1):
            count = 0 if extent["least"] <= _size(extent, 0) else 1
            allowed[extent["symbol"]] = max(allowed.get(extent["symbol"], 0), count)
    if not allowed or (method.module is not None and method.example is None):
        return []
    warnings = []
    if method.module is not None:
        least = _tried_on_module(method, allowed)
    elif _has_only_torchs_layers(method):
        least = allowed
    else:
        least = _vouched_for(method, allowed)
        start = f"torch.export traced {method.name} as if each dynamic size were 2 or more"
        if min(least.values()) < 2:
            warnings.append(
                f"{start}. The program accepts the smaller size that you allowed, and gives wrong results for it if "
                "the model branches on that size. Compile the module itself, so that Dragonet can test this."
            )
        if max(least.values()) == 2:
            warnings.append(
                f"{start}, so the program refuses 0 and 1. Compile the module itself, so that Dragonet can test those "
                "sizes; or, if the model does not branch on a size of 1, export it with Dim(name, min=1)."
            )
    for extent in extents:
        if extent["symbol"] in least:
            extent["least"] = max(extent["least"], _size(extent, least[extent["symbol"]]))
    return warnings
