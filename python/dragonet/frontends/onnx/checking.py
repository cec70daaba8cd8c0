"""What the compiler's check is to expect of a translation, and how closely.

Rounding and ranking turn a difference in the last bit into a large one. A model in which that shows is checked in
pieces: the operands of those nodes are compared, and the reference then goes on from Dragonet's.
"""

import dataclasses
import math

import onnx
import torch

from ..._core import Error
from ...accuracy import agreement
from .reading import OnnxFile, subgraphs_of
from .reference import Reference
from .steps import Tensors
from .translation import Layer, Translation
from .walker import names_read

_RANKINGS = {"NonMaxSuppression", "TopK"}
_JUMPS = {*_RANKINGS, "Atan", "Ceil", "Cos", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "Floor", "Round", "Sin"}
# A phase is taken from these, and that of a silent bin is all rounding error.
_SPECTRA = ("DFT", "STFT")
# The check asks for this many decibels in fp32, or for a margin less than such a model can give.
_USUAL_DECIBELS, _MARGIN = 50, 10
# A result that is zero in theory holds nothing but rounding errors.
_NEGLIGIBLE_ERROR = 1e-5
_MOST_ELEMENTS_AT_CUTS = 1 << 26


@dataclasses.dataclass(frozen=True)
class Expectation:
    results: Tensors
    reference: str
    most_decibels: float = _USUAL_DECIBELS
    caution: str = ""


def _has(node: onnx.NodeProto, ops: set[str]) -> bool:
    return node.op_type in ops or any(_has(own, ops) for graph in subgraphs_of(node) for own in graph.node)


def _cuts(file: OnnxFile, translation: Translation) -> list[Layer]:
    read = {name for node in file.model.graph.node if _has(node, _JUMPS) for name in names_read(node)}
    layers = [layer for layer in translation.layers if layer.name in read or layer.op in _SPECTRA]
    kept, room = set(), _MOST_ELEMENTS_AT_CUTS
    for layer in sorted(layers, key=lambda own: math.prod(own.value.hints)):
        room -= math.prod(layer.value.hints)
        kept |= {layer.name} if room >= 0 else set()
    return [layer for layer in layers if layer.name in kept]


def _check_in_pieces(file: OnnxFile, translation: Translation, call: Tensors) -> Tensors:
    """Returns the translation's own results."""
    cuts = {layer.name: layer.value for layer in _cuts(file, translation)}
    values = cuts | {port.name: value for port, value in zip(file.model.graph.output, translation.outputs, strict=True)}
    own: dict[str, torch.Tensor] = dict(zip(values, translation.g.all_computed(list(values.values())), strict=True))
    reference = Reference(file, translation.draws(), list(own), {name: own[name] for name in cuts})
    for (name, tensor), result in zip(own.items(), reference.run(call), strict=True):
        decibels, error = agreement(result, tensor)
        if decibels < _USUAL_DECIBELS and error > _NEGLIGIBLE_ERROR:
            raise Error(
                f"'{name}' differs from {reference.name}'s on the example inputs ({decibels:.0f} dB, where "
                f"{_USUAL_DECIBELS} are needed); please report this fault of Dragonet's."
            )
    return [own[port.name] for port in file.model.graph.output]


def _least_decibels(expected: Tensors, actual: Tensors) -> float:
    return min(agreement(*pair)[0] for pair in zip(expected, actual, strict=True))


def _how_well(decibels: float) -> str:
    return f"to {round(decibels)} dB" if math.isfinite(decibels) else "exactly" if decibels > 0 else "not at all"


def expectation(file: OnnxFile, translation: Translation, call: Tensors) -> Expectation:
    reference = Reference(file, translation.draws())
    # The evaluator does not always keep to the declared dtypes.
    results = [own.to(value.dtype) for own, value in zip(reference.run(call), translation.outputs, strict=True)]
    usual, nodes = Expectation(results, reference.name), file.model.graph.node
    if not file.weights or not any(_has(node, _JUMPS) for node in nodes):
        return usual
    itself = _least_decibels(results, reference.run_nudged(call))
    # Scores that are equal in the reference stay so under any change of weights, but need not be in Dragonet.
    if itself >= _USUAL_DECIBELS + _MARGIN and not any(_has(node, _RANKINGS) for node in nodes):
        return usual
    own = _least_decibels(results, _check_in_pieces(file, translation, call))
    if min(itself, own) >= _USUAL_DECIBELS + _MARGIN:
        return usual
    caution = (
        "The model magnifies rounding errors, so it was checked in pieces. As a whole, Dragonet's result agrees with "
        f"{reference.name}'s {_how_well(own)}; and if the weights change in their last bits, that agrees with its own "
        f"{_how_well(itself)}."
    )
    return Expectation(results, reference.name, min(itself, own) - _MARGIN, caution)
