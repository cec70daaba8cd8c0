"""Refuses a model that is in training mode, if that mode changes its results."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch.fx.node import Node

from ..._core import Error
from . import eager
from .contents import is_dense
from .converters.registry import bound_arguments
from .origins import describe, module_of, source_of
from .snapshot import Snapshot

# Both modes run the same kernels unless the mode matters, so their results should be all but identical.
_SAME_DECIBELS = 80


def _trains(node: Node) -> bool:
    if not isinstance(node.target, torch._ops.OpOverload):
        return False
    given = bound_arguments(node.target, node.args, node.kwargs)
    is_on = any(given.get(flag) for flag in ("train", "training", "use_input_stats"))
    if torch.Tag.nondeterministic_seeded not in node.target.tags:
        return is_on and given.get("running_mean") is not None
    if node.target._schema.name.startswith("aten::bernoulli"):
        # Stochastic depth builds its own mask, with a fixed probability.
        return isinstance(given.get("p"), float) and given["p"] < 1
    # Attention and recurrent layers call this argument `dropout`, and their converters refuse it themselves.
    return is_on and "dropout" not in given and given.get("p") != 0


def _training_operator(nodes: Iterable[Node]) -> str:
    node = next(filter(_trains, nodes), None)
    if node is None:
        return ""
    module, kind = module_of(node)
    operator = str(getattr(node.target, "__name__", "")).partition(".")[0]
    return describe(kind.rpartition(".")[2] if kind.startswith("torch.nn.") else operator, module, source_of(node))


def _effects(module: torch.nn.Module, call: Sequence[Any], snapshot: Snapshot, in_eval: bool) -> list[Any] | None:
    eager.start_again(snapshot)
    # The flags are set directly, since a module's eval() may do things that cannot be undone, such as merging weights.
    for part in module.modules() if in_eval else []:
        part.training = False
    results = eager.call_module(module, call)
    if results is None:
        return None
    # Dropout may happen to drop nothing, but it always advances the random generator.
    draws = [torch.get_rng_state().numpy().tobytes(), snapshot.has_drawn()]
    return [*results, *draws, *(buffer.clone() for buffer in module.buffers() if is_dense(buffer))]


def _mode_matters(module: torch.nn.Module, example: Sequence[Any], written: Sequence[object]) -> bool:
    with eager.restored([module], written) as snapshot:
        for call in (example, eager.varied(example, gain=-100)):
            as_given, in_eval = (_effects(module, call, snapshot, in_eval) for in_eval in (False, True))
            if as_given and in_eval and eager.decibels_between(in_eval, as_given) < _SAME_DECIBELS:
                return True
    return False


def expect_eval_graph(nodes: Iterable[Node]) -> None:
    """Looks for operators in training mode. An exported graph has no mode that could be switched to compare results."""
    if operator := _training_operator(nodes):
        raise Error(
            f"the model was exported in training mode, in which {operator} gives different results; call model.eval() "
            "before exporting. If that behaviour is intended in eval mode too, compile the module itself"
        )


def expect_eval_module(
    module: torch.nn.Module, example: Sequence[Any], nodes: Sequence[Node], written: Sequence[object]
) -> None:
    """Compares the module's two modes.

    `nodes` are its exported graph's, and `written` identifies the states it writes.
    """
    if any(part.training for part in module.modules()) and _mode_matters(module, example, written):
        culprit = _training_operator(nodes) or "it"
        raise Error(
            f"the model is in training mode, in which {culprit} gives different results; call model.eval() first"
        )
    if any(isinstance(part, torch.fx.GraphModule) for part in module.modules()):
        expect_eval_graph(nodes)
