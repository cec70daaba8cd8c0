"""Turns an ExecuTorch program into PyTorch modules."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..._core import Error
from . import qnn_delegate, steps, xnnpack, xnnpack_graph
from .methods import Imported, Method, Module
from .nesting import nest
from .pte_data import Data
from .pte_plan import Delegate, Plan, Tensor, read_plans
from .qnn_code import QnnHelper
from .translation import Delegated, Translation


def _initial(state: Tensor, shared: dict[object, torch.Tensor]) -> torch.Tensor:
    """Returns a state's initial value. ExecuTorch stores one only on request, so the default is zeros."""
    value = torch.zeros(state.shape, dtype=state.dtype) if state.content is None else state.content.clone()
    key = state.sharing_key
    return shared.setdefault((key, state.dtype, state.shape), value) if key else value


def _method(translation: Translation, shared: dict[object, torch.Tensor]) -> Method:
    plan = translation.plan
    read = {*plan.outputs, *(index for step in translation.steps for index in step.reads)} - {*plan.inputs}
    tensors = {index: value for index in sorted(read) if isinstance(value := plan.values[index], Tensor)}
    states = {index: _initial(plan.values[index], shared) for index in sorted(translation.states)}
    constants = {
        index: item.content for index, item in tensors.items() if item.content is not None and index not in states
    }
    constants |= {index: torch.empty(item.shape, dtype=item.dtype) for index, item in tensors.items() if item.is_empty}
    numbers = {index: value for index, value in enumerate(plan.values) if not isinstance(value, Tensor)}

    def function(inputs: Sequence[Any], stored: dict[int, torch.Tensor]) -> Any:
        given = dict(zip(plan.inputs, inputs, strict=True))
        # States are cloned, so that values read from them do not change when they are written at the end.
        values = steps.run(translation.steps, numbers | stored | {i: stored[i].clone() for i in states} | given)
        for index in states:
            stored[index].copy_(values[index])
        return nest(plan.output_nesting, [values[index] for index in plan.outputs])

    inputs = [plan.values[index] for index in plan.inputs]
    return Method(Module(function, constants, states), inputs, any(plan.values[i].content is None for i in states))


def open_pte(path: Path, soc: str, helper: QnnHelper) -> Imported:
    """`soc` is the one that the user has named, if any."""
    data = Data(path)
    plans = read_plans(data)
    delegates = [item for plan in plans for item in plan.instructions if isinstance(item, Delegate)]
    socs = [qnn_delegate.Settings(item).soc for item in delegates if item.backend == qnn_delegate.BACKEND]
    soc = (soc or socs[0]) if socs else ""
    if socs and not soc:
        raise Error("it is for a SoC that Dragonet does not know; name one with the same NPU as the target")
    parts = qnn_delegate.Parts(soc, helper)

    def open_delegate(plan: Plan, delegate: Delegate) -> Delegated | None:
        if delegate.backend == "XnnpackBackend":
            arguments = [plan.values[index] for index in delegate.arguments]
            return xnnpack.delegated(xnnpack_graph.Graph(delegate.data, data.named), arguments)
        return parts.delegated(plan, delegate) if delegate.backend == qnn_delegate.BACKEND else None

    translations = [Translation(plan, open_delegate) for plan in plans]
    if problems := {problem: None for translation in translations for problem in translation.problems}:
        advice = "Export it without these, or first import the package that defines a custom operator."
        raise Error("\n  ".join(["it has", *problems]) + f"\n{advice}")
    shared: dict[object, torch.Tensor] = {}
    return Imported(path, {item.plan.name: _method(item, shared) for item in translations}, soc)
