"""Converts part of a trace, including the markers that need no state."""

import dataclasses
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx.node import Node

from ..._core import Error
from ..torch.builder import UnsupportedError, Value
from ..torch.origins import module_of
from ..torch.walker import Walker
from . import biases, layers, markers
from .caches import POSITIONS, States
from .low_rank import GraphUpdates, Updates
from .tracing import RecurrentState

# A layer reads a norm's results, so its outputs mostly stay under this. A larger bias would dominate their range.
_HUGE_BIAS = 16


@dataclasses.dataclass
class Conversion:
    """What all of a model's graphs share. It serves as the `Host` of each `Walker`."""

    matrices: layers.Matrices
    states: States
    recurrent: Sequence[RecurrentState]
    updates: Updates
    # By cache: the decoder's attention bias at each distance.
    biases: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)
    modules: set[str] = dataclasses.field(default_factory=set)
    problems: dict[str, None] = dataclasses.field(default_factory=dict)
    kernel_libraries: Sequence[str] = ()
    packaged: Sequence[str] = ()

    def convert_control(self, walker: Walker, loops: bool, args: Sequence[Any]) -> list[Value]:
        raise UnsupportedError("a decoder cannot branch or loop on its data")


class Converter(Walker):
    """Builds one graph, with its `inputs` by name and its `outputs`."""

    def __init__(self, module: torch.fx.GraphModule, conversion: Conversion) -> None:
        super().__init__(conversion, module, {})
        self._conversion = conversion
        self.inputs: dict[str, Value] = {}
        self.outputs: list[Value] = []
        self.updates: GraphUpdates | None = None
        self.modules: set[str] = set()
        self.lookup_modules: set[str] = set()
        # The modules that an NPU computes in floats, whatever the precision.
        self.float_modules: set[str] = set()
        self._joined: dict[Node, Value] = {}
        self._masks: dict[tuple[Value | None, Value | None], Value] = {}

    def results(self, wanted: Sequence[Node]) -> list[Value]:
        """Returns the values of `wanted`, converting only the nodes that they need and that have no value yet."""
        needed = set(wanted)
        for node in reversed(self.module.graph.nodes):
            if node in needed and node not in self.values:
                needed.update(node.all_input_nodes)
        for node in self.module.graph.nodes:
            if node not in needed or node in self.values:
                continue
            if node.op == "placeholder":
                raise Error(
                    "it cannot be split into stages: its logits must come from embeddings, then layers, then a head"
                )
            if node.op == "get_attr":
                self.add_constant(node, operator.attrgetter(node.target)(self.module))
            else:
                self.values[node] = self._visit(node)
                self.modules.add(self.g.module)
        if problems := self._conversion.problems:
            raise Error("these operators in it cannot be compiled:\n  " + "\n  ".join(itertools.islice(problems, 10)))
        return [self.values[node] for node in wanted]

    def _convert(self, node: Node, args: Any, kwargs: Any) -> Any:
        matrices, g = self._conversion.matrices, self.g
        match node.target:
            case markers.encoded | markers.embedded | markers.hidden:
                return args[0]
            case markers.attend_within:
                return self._attend_within(*args)
            case markers.lookup:
                self.lookup_modules.add(g.module)
                return layers.lookup_in_pieces(args[0], matrices, args[2])
            case markers.routed_linear:
                x, width, number, is_transposed, bias, choices = args
                weight = matrices.joined(g, [number], is_transposed)
                bias = layers.bias_of(g, bias, weight.hints[0])
                return g.emit("routed_linear", x, weight, bias, choices, experts=weight.hints[0] // width)
            case markers.linear:
                return self._joined.pop(node) if node in self._joined else self._join_linears(node, args[0])
        return super()._convert(node, args, kwargs)

    def _attend_within(
        self, q: Value, k: Value, v: Value, scale: float, mask: Value | None, bias: Value | None
    ) -> Value:
        """Emits an encoder's attention. It stays in floats, since one scale for all scores would be too coarse."""
        module = f"{self.g.module}.attention"
        for names in (self.float_modules, self.modules, self.host.modules):
            names.add(module)
        with self.g.in_module(module):
            if bias is not None and (mask, bias) not in self._masks:
                with self.g.in_module(POSITIONS):
                    compact = biases.within_encoder(bias)
                self._masks[mask, bias] = compact if mask is None else compact + mask
            added = mask if bias is None else self._masks[mask, bias]
            return q.apply("attention", k, v, *([] if added is None else [added]), scale=scale)

    def _join_linears(self, first: Node, x: Value) -> Value:
        """Converts all the linear layers of one parent module that read `x` as one matmul, and returns `first`'s
        result.
        """

        def kind(node: Node) -> tuple[Any, ...]:
            return node.target, node.args[3:4], module_of(node)[0].rpartition(".")[0]

        siblings: list[Any] = [user for user in first.all_input_nodes[0].users if kind(user) == kind(first)]
        if any(item.args[4] is not None and item.args[4].op != "get_attr" for item in siblings):
            siblings = [first]
        parts = [self._bias(item.args[4]) for item in siblings]
        names = [module_of(item)[0] for item in siblings]
        self.g.module = layers.joined_name(names)
        self.host.modules.add(self.g.module)
        weight = self._conversion.matrices.joined(self.g, [item.args[2] for item in siblings], siblings[0].args[3])
        results = layers.joined_linears(x, weight, [item.args[1] for item in siblings], [item for item, _ in parts])
        if self.updates:
            results = self.updates.add(x, names, results)
            self.host.modules.update(self.updates.modules)
        for sibling, result, (_, huge) in zip(siblings, results, parts, strict=True):
            self._joined[sibling] = result if huge is None else result + huge
        return self._joined.pop(first)

    def _bias(self, node: Any) -> tuple[Value | None, Value | None]:
        """Splits a bias into the part that the matmul adds, and the huge elements that are added afterwards.

        The error of an NPU's integer matmul is a few times its output scale, which a huge bias would raise for all
        channels.
        """
        if node is None or node.op != "get_attr":
            return self.values.get(node), None
        bias = operator.attrgetter(node.target)(self.module)
        is_huge = bias.abs() > _HUGE_BIAS
        if self._conversion.states.layout == "rows" or not is_huge.any():
            return self.g.constant(bias), None
        return self.g.constant(bias * ~is_huge), self.g.constant(bias * is_huge)
