"""Translates a file's main graph, either for one call's shapes or for all the shapes that its free axes allow."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from ..torch.builder import Dim, UnsupportedError, Value, widened
from .builder import Findings, FoldingBuilder
from .reading import OnnxFile, opsets_of
from .steps import Tensors
from .tensors import dtype_of
from .walker import Walker

Extents = Sequence[Sequence[dict[str, Any]]]  # For each input, its axes that vary.
_MOVING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


@dataclasses.dataclass(frozen=True)
class Layer:
    """A node's result that is a float tensor and depends on an input."""

    name: str
    module: str
    op: str
    source: str
    value: Value


@dataclasses.dataclass(frozen=True)
class Translation:
    g: FoldingBuilder
    inputs: list[Value]
    outputs: list[Value]
    layers: list[Layer]

    def distinct_layers(self) -> list[Layer]:
        """Returns the layers, except those inside a fused norm or attention and those that only move data."""
        needed, pending = set(), list(self.outputs)
        while pending:
            value = pending.pop()
            if value not in needed and value in self.g.steps:
                needed.add(value)
                pending += self.g.steps[value].inputs
        by_value = {layer.value: layer for layer in reversed(self.layers) if layer.value in needed}
        layers = list(reversed(by_value.values()))
        return [layer for layer in layers if layer.op not in _MOVING] or layers

    def draws(self) -> dict[str, torch.Tensor]:
        return {name: draw() for name, draw in self.g.findings.draws.items()}


def _add_inputs(g: FoldingBuilder, call: Tensors, extents: Extents) -> list[Value]:
    inputs = []
    by_symbol: dict[str, Dim] = {}
    for tensor, varying in zip(call, extents, strict=True):
        value = g.input(tensor.dtype, tensor.shape, bool(varying))
        g.examples[value] = tensor
        shape: list[Dim] = list(tensor.shape)
        for extent in varying:
            size = g.sizes.measure(value, extent["axis"])
            shape[extent["axis"]] = by_symbol.setdefault(extent["symbol"], size) if extent["symbol"] else size
        value.learn(shape)
        inputs.append(value)
    return inputs


def translate(file: OnnxFile, call: Tensors, extents: Extents, findings: Findings) -> Translation:
    g, graph, layers = FoldingBuilder(findings), file.model.graph, []

    def tap(node: Any, module: str, source: str, results: Sequence[Any]) -> None:
        for name, value in zip(node.output, results, strict=False):
            if name and isinstance(value, Value) and value.constant is None and value.dtype.is_floating_point:
                layers.append(Layer(name, module, node.op_type, source, value))

    inputs = _add_inputs(g, call, extents)
    remaining = iter(inputs)
    operands = [
        g.constant(file.weights[item.name]) if item.name in file.weights else next(remaining) for item in graph.input
    ]
    # 16-bit floats are widened to fp32, as ONNX Runtime does on a CPU.
    operands = [value.to(widened(value.dtype)) for value in operands]
    results = Walker(opsets_of(file.model.opset_import)).run(g, graph, operands, {}, tap)
    if not all(isinstance(result, Value) for result in results):
        raise UnsupportedError("a program returns only tensors, and one of its outputs is a sequence or an optional")
    pairs = zip(results, graph.output, strict=True)
    # An output that was added to a file by hand often has no type.
    outputs = [
        value.to(dtype_of(code)) if (code := item.type.tensor_type.elem_type) else value for value, item in pairs
    ]
    return Translation(g, inputs, outputs, layers)
