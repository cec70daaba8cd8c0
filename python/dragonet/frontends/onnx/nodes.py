"""An ONNX node as its converter sees it, and the table of converters.

A converter takes the builder, the node, and then the node's inputs, with None for an input that is left out. It returns
a value, or a list with one for each output. If it returns NotImplemented, the function by which ONNX defines the
operator is translated instead.
"""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import onnx
import torch

from ..torch.builder import UnsupportedError, Value
from .builder import FoldingBuilder

Converter = Callable[..., Any]
C = TypeVar("C", bound=Converter)
CONVERTERS: dict[str, Converter] = {}
MICROSOFT = "com.microsoft."  # The prefix of ONNX Runtime's own operators.
# Translates a subgraph, given its inputs and what it reads from outside.
Translate = Callable[[FoldingBuilder, onnx.GraphProto, Sequence[Any], Mapping[str, Any]], list[Any]]
_REQUIRED: Any = object()


def converts(*names: str) -> Callable[[C], C]:
    """Registers a converter. An operator outside ONNX's own domain has its domain in front: "com.microsoft.Gelu"."""

    def register(converter: C) -> C:
        CONVERTERS.update(dict.fromkeys(names, converter))
        return converter

    return register


def padded(inputs: Sequence[Value | None], count: int) -> list[Any]:
    """Returns the first `count` of a node's optional inputs, with None for each that is left out."""
    return [*inputs, *[None] * count][:count]


def full_name(node: onnx.NodeProto) -> str:
    return str(node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}")


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return [_decoded(item) for item in value]
    return value.decode() if isinstance(value, bytes) else value


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: _decoded(onnx.helper.get_attribute_value(item)) for item in node.attribute}


@dataclasses.dataclass(frozen=True)
class Node:
    op: str
    opset: int
    attributes: Mapping[str, Any]
    outputs: Sequence[str]
    captured: Mapping[str, Any]  # The values that the node's subgraphs read from outside.
    translate: Translate

    @property
    def name(self) -> str:
        """Identifies the node, and so selects its stream of random numbers."""
        return self.outputs[0]

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        if default is _REQUIRED and name not in self.attributes:
            raise UnsupportedError(f"it lacks the attribute {name}")
        return self.attributes.get(name, default)

    def gives(self, *positions: int) -> bool:
        """Whether the node has any of these optional outputs."""
        return any(self.outputs[position] for position in positions if position < len(self.outputs))

    def changed(self, **attributes: Any) -> "Node":
        return dataclasses.replace(self, attributes={**self.attributes, **attributes})

    def either(self, g: FoldingBuilder, name: str, given: Value | None) -> Value | None:
        """Returns a setting that is an input in later opsets, and the attribute `name` in earlier ones."""
        if name not in self.attributes:
            return given
        return g.constant(torch.tensor(self.attributes[name]))

    def axes(self, g: FoldingBuilder, given: Value | None) -> list[int] | None:
        axes = self.either(g, "axes", given)
        return None if axes is None else g.pinned(axes, "the choice of axes")
