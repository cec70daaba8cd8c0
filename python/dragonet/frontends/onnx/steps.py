"""Records each emitted operator, so that a value's contents can be computed when they are needed."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ... import _core
from ..torch.builder import Size, Value, dense

Tensors = list[torch.Tensor]
_MOST_KEPT_ELEMENTS = 1 << 18


@dataclasses.dataclass(frozen=True)
class Step:
    op: str
    attributes: Mapping[str, Any]
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    # Computes a step that is not a single operator, such as a loop.
    run: Callable[[Tensors], Tensors] | None = None


def sizes_in(attributes: Mapping[str, Any]) -> list[Size]:
    lists = (item if isinstance(item, list | tuple) else [item] for item in attributes.values())
    return [item for items in lists for item in items if isinstance(item, Size)]


def evaluate(op: str, attributes: Mapping[str, Any], inputs: Sequence[torch.Tensor]) -> Tensors:
    results = [torch.from_numpy(array) for array in _core.evaluate(op, dict(attributes), list(map(dense, inputs)))]
    # NumPy has no bfloat16, so its bits come as integers.
    return [results[0].view(torch.bfloat16)] if attributes.get("dtype") == "bfloat16" else results


def _run(step: Step, known: Mapping[Value, torch.Tensor]) -> Tensors:
    def resolved(item: Any) -> Any:
        if isinstance(item, list | tuple):
            return [resolved(part) for part in item]
        return int(known[item.value]) if isinstance(item, Size) else item

    inputs = [known[value] for value in step.inputs]
    if step.run is not None:
        return step.run(inputs)
    if step.op == "size":
        return [torch.tensor(inputs[0].shape[step.attributes["axis"]])]
    return evaluate(step.op, {name: resolved(item) for name, item in step.attributes.items()}, inputs)


def _operands(step: Step) -> list[Value]:
    return [*step.inputs, *(size.value for size in sizes_in(step.attributes))]


def _needed(wanted: Sequence[Value], steps: Mapping[Value, Step], known: dict[Value, torch.Tensor]) -> list[Step]:
    """Returns the steps that `wanted` depends on, in an order in which they can run."""
    order, planned, pending = [], set[Value](), list(wanted)
    while pending:
        value = pending[-1]
        if value.constant is not None:
            known[value] = value.constant
        if value in known or value in planned:
            pending.pop()
        elif missing := [item for item in _operands(steps[value]) if item not in known and item not in planned]:
            pending += missing
        else:
            order.append(steps[value])
            planned.update(steps[value].outputs)
    return order


def compute(wanted: Sequence[Value], steps: Mapping[Value, Step], known: dict[Value, torch.Tensor]) -> Tensors:
    """Runs only the steps that `wanted` depends on. Their results are added to `known`, except large intermediates."""
    order = _needed(wanted, steps, known)
    made = {value for step in order for value in step.outputs} - set(wanted)
    last_uses = {value: step for step in order for value in _operands(step) if value in made}
    for step in order:
        known.update(zip(step.outputs, _run(step, known), strict=True))
        for value in set(step.inputs):
            if last_uses.get(value) is step and known[value].numel() > _MOST_KEPT_ELEMENTS:
                del known[value]
    return [known[value] for value in wanted]
