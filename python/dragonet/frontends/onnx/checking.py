"""What the compiler's check is to expect of a translation, and how closely."""

import dataclasses
import math
from collections.abc import Mapping

import torch

from ...accuracy import agreement
from .reading import OnnxFile, graphs_in
from .reference import RANKINGS, Reference
from .steps import Tensors
from .translation import Translation

# These turn a difference in the last bit into a large one.
_JUMPS = ("Atan", "Ceil", "Cos", "DynamicQuantize", "Floor", "QAttention", "Round", "Sin", *RANKINGS)
# The check asks for this many decibels in fp32, or for a margin less than the reference's agreement with itself.
_USUAL_DECIBELS, _MARGIN, _LEAST_DECIBELS = 50, 10, 6
# A result that is zero in theory holds nothing but rounding errors.
_NEGLIGIBLE_ERROR = 1e-5


@dataclasses.dataclass(frozen=True)
class Expectation:
    results: Tensors
    reference: str
    most_decibels: float = _USUAL_DECIBELS
    caution: str = ""


def _agrees_around_rankings(file: OnnxFile, translation: Translation, call: Tensors) -> bool:
    """Close scores may be ranked either way. So the scores are compared, and then the reference ranks Dragonet's."""
    ranked = {name for node in file.model.graph.node if node.op_type in RANKINGS for name in node.input}
    operands = {layer.name: translation.g.computed(layer.value) for layer in translation.layers if layer.name in ranked}
    own: Mapping[str, torch.Tensor] = {
        **operands,
        **{
            port.name: translation.g.computed(value)
            for port, value in zip(file.model.graph.output, translation.outputs, strict=True)
        },
    }
    results = Reference(file, translation.draws(), list(own), operands).run(call)
    found = (agreement(result, tensor) for result, tensor in zip(results, own.values(), strict=True))
    return all(decibels >= _USUAL_DECIBELS or error <= _NEGLIGIBLE_ERROR for decibels, error in found)


def expectation(file: OnnxFile, translation: Translation, call: Tensors) -> Expectation:
    reference = Reference(file, translation.draws())
    results = reference.run(call)
    ops = {node.op_type for graph in graphs_in(file.model.graph) for node in graph.node}
    jumps = file.weights and any(op.startswith(_JUMPS) for op in ops)
    nudged = reference.run_nudged(call) if jumps else results
    found = [agreement(*pair)[0] for pair in zip(results, nudged, strict=True)] if jumps else []
    # The evaluator does not always keep to the declared dtypes.
    usual = Expectation(
        [own.to(value.dtype) for own, value in zip(results, translation.outputs, strict=True)], reference.name
    )
    if min(found, default=math.inf) >= _USUAL_DECIBELS + _MARGIN:
        return usual
    if not ops.isdisjoint(RANKINGS) and _agrees_around_rankings(file, translation, call):
        return dataclasses.replace(usual, most_decibels=-math.inf)
    # Results of other shapes tell nothing of how close those of the same shape can be.
    decibels = min(filter(math.isfinite, found), default=math.inf)
    if decibels >= _USUAL_DECIBELS + _MARGIN:
        return usual
    needed = max(decibels - _MARGIN, _LEAST_DECIBELS)
    caution = (
        f"The model magnifies rounding errors: if its weights change in their last bits, {reference.name} agrees "
        f"with its own result to only {decibels:.0f} dB. So the check asks for {needed:.0f} dB."
    )
    return dataclasses.replace(usual, most_decibels=needed, caution=caution)
