"""Works out the results that the compiler's check should expect from a translation, and how closely.

Rounding and ranking turn a difference in the last bit into a large one. A model where that shows is checked in pieces:
the operands of those nodes are compared, and the reference then continues from Dragonet's values.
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
_DISCONTINUOUS = {
    *_RANKINGS,
    "Atan",
    "Ceil",
    "Cos",
    "DynamicQuantizeLinear",
    "DynamicQuantizeMatMul",
    "Floor",
    "Round",
    "Sin",
}
# Models take a phase from these results, and the phase of a silent bin is pure rounding error.
_SPECTRA = ("DFT", "STFT")
# The check needs this SQNR in fp32. For a model that cannot reach it, it needs the margin less than the model reaches.
_USUAL_DECIBELS, _MARGIN = 50, 10
# A result that is zero in theory holds nothing but rounding errors.
_NEGLIGIBLE_ERROR = 1e-5
_MOST_ELEMENTS_AT_CUTS = 1 << 26


@dataclasses.dataclass(frozen=True)
class Expectation:
    results: Tensors
    reference: str
    most_decibels: float = _USUAL_DECIBELS
    warning: str = ""


def _has(node: onnx.NodeProto, ops: set[str]) -> bool:
    return node.op_type in ops or any(_has(item, ops) for graph in subgraphs_of(node) for item in graph.node)


def _cuts(file: OnnxFile, translation: Translation) -> list[Layer]:
    """Returns the layers at which the model is cut into pieces, the smallest first as far as memory allows."""
    read = {name for node in file.model.graph.node if _has(node, _DISCONTINUOUS) for name in names_read(node)}
    layers = [layer for layer in translation.layers if layer.name in read or layer.op in _SPECTRA]
    kept, room = set(), _MOST_ELEMENTS_AT_CUTS
    for layer in sorted(layers, key=lambda cut: math.prod(cut.value.hints)):
        room -= math.prod(layer.value.hints)
        kept |= {layer.name} if room >= 0 else set()
    return [layer for layer in layers if layer.name in kept]


def _check_in_pieces(file: OnnxFile, translation: Translation, call: Tensors) -> Tensors:
    """Compares each piece with the reference, and returns the translation's own outputs."""
    cuts = {layer.name: layer.value for layer in _cuts(file, translation)}
    values = cuts | {port.name: value for port, value in zip(file.model.graph.output, translation.outputs, strict=True)}
    actual: dict[str, torch.Tensor] = dict(zip(values, translation.g.all_computed(list(values.values())), strict=True))
    reference = Reference(file, translation.draws(), list(actual), {name: actual[name] for name in cuts})
    for (name, tensor), result in zip(actual.items(), reference.run(call), strict=True):
        decibels, error = agreement(result, tensor)
        if decibels < _USUAL_DECIBELS and error > _NEGLIGIBLE_ERROR:
            raise Error(
                f"'{name}' differs from {reference.name}'s on the example inputs ({decibels:.0f} dB, where "
                f"{_USUAL_DECIBELS} are needed); this is a bug in Dragonet, please report it."
            )
    return [actual[port.name] for port in file.model.graph.output]


def _least_decibels(expected: Tensors, actual: Tensors) -> float:
    return min(agreement(*pair)[0] for pair in zip(expected, actual, strict=True))


def _how_well(decibels: float) -> str:
    return f"to {round(decibels)} dB" if math.isfinite(decibels) else "exactly" if decibels > 0 else "not at all"


def expectation(file: OnnxFile, translation: Translation, call: Tensors) -> Expectation:
    reference = Reference(file, translation.draws())
    # The onnx package's evaluator does not always return the declared dtypes.
    results = [item.to(value.dtype) for item, value in zip(reference.run(call), translation.outputs, strict=True)]
    usual, nodes = Expectation(results, reference.name), file.model.graph.node
    if not file.weights or not any(_has(node, _DISCONTINUOUS) for node in nodes):
        return usual
    with_nudged = _least_decibels(results, reference.run_nudged(call))
    # Scores that tie in the reference still tie after the nudge, but need not tie in Dragonet.
    if with_nudged >= _USUAL_DECIBELS + _MARGIN and not any(_has(node, _RANKINGS) for node in nodes):
        return usual
    with_dragonet = _least_decibels(results, _check_in_pieces(file, translation, call))
    if min(with_nudged, with_dragonet) >= _USUAL_DECIBELS + _MARGIN:
        return usual
    warning = (
        "The model magnifies rounding errors, so it was checked in pieces. As a whole, Dragonet's result agrees with "
        f"{reference.name}'s {_how_well(with_dragonet)}. For comparison, when the weights change in their last bits, "
        f"{reference.name} agrees with its own result {_how_well(with_nudged)}."
    )
    return Expectation(results, reference.name, min(with_nudged, with_dragonet) - _MARGIN, warning)
