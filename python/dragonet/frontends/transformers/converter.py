"""Converts a part of a trace, with the markers that need no state."""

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

# A layer reads a norm's results, and its own are mostly under this.
_HUGE_BIAS = 16


@dataclasses.dataclass
class Conversion:
    """What all of a model's graphs share. To a `Walker` it is the host."""

    matrices: layers.Matrices
    states: States
    recurrent: Sequence[RecurrentState]
    updates: Updates
    # By cache: the bias on a decoder's scores at each distance.
    biases: dict[str, torch.Tensor] = dataclasses.field(default_factory=dict)
    modules: set[str] = dataclasses.field(default_factory=set)
    problems: dict[str, None] = dataclasses.field(default_factory=dict)
    kernel_libraries: Sequence[str] = ()
    packaged: Sequence[str] = ()

    def convert_control(self, walker: Walker, loops: bool, args: Sequence[Any]) -> list[Value]:
        raise UnsupportedError("a decoder cannot branch or loop on its data")


class Converter(Walker):
    """One graph, with its `inputs` by name and its `outputs`."""

    def __init__(self, module: torch.fx.GraphModule, conversion: Conversion) -> None:
        super().__init__(conversion, module, {})
        self._conversion = conversion
        self.inputs: dict[str, Value] = {}
        self.outputs: list[Value] = []
        self.updates: GraphUpdates | None = None
        self.modules: set[str] = set()
        self.lookup_modules: set[str] = set()
        self.float_modules: set[str] = set()  # Those that an NPU is to compute in floats, whatever the precision.
        self._joined: dict[Node, Value] = {}
        self._masks: dict[tuple[Value | None, Value | None], Value] = {}

    def results(self, wanted: Sequence[Node]) -> list[Value]:
        """Converts just the nodes that lead from the bound ones to these."""
        needed = set(wanted)
        for node in reversed(self.module.graph.nodes):
            if node in needed and node not in self.values:
                needed.update(node.all_input_nodes)
        for node in self.module.graph.nodes:
            if node not in needed or node in self.values:
                continue
            if node.op == "placeholder":
                raise Error("it does not compute its logits from embeddings through layers and then a head")
            if node.op == "get_attr":
                self.add_constant(node, operator.attrgetter(node.target)(self.module))
            else:
                self.values[node] = self._visit(node)
                self.modules.add(self.g.module)
        if problems := self._conversion.problems:
            raise Error("these of its operators cannot be compiled:\n  " + "\n  ".join(itertools.islice(problems, 10)))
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
        """It stays in floats, as attention over a cache of floats does: one range for all scores would be coarse."""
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
        def kind(node: Node) -> tuple[Any, ...]:
            return node.target, node.args[3:4], module_of(node)[0].rpartition(".")[0]

        siblings: list[Any] = [user for user in first.all_input_nodes[0].users if kind(user) == kind(first)]
        if any(own.args[4] is not None and own.args[4].op != "get_attr" for own in siblings):
            siblings = [first]
        parts = [self._bias(own.args[4]) for own in siblings]
        names = [module_of(own)[0] for own in siblings]
        self.g.module = layers.joined_name(names)
        self.host.modules.add(self.g.module)
        weight = self._conversion.matrices.joined(self.g, [own.args[2] for own in siblings], siblings[0].args[3])
        results = layers.joined_linears(x, weight, [own.args[1] for own in siblings], [own for own, _ in parts])
        if self.updates:
            results = self.updates.add(x, names, results)
            self.host.modules.update(self.updates.modules)
        for sibling, result, (_, huge) in zip(siblings, results, parts, strict=True):
            self._joined[sibling] = result if huge is None else result + huge
        return self._joined.pop(first)

    def _bias(self, node: Any) -> tuple[Value | None, Value | None]:
        """What the product adds, and what is added after it.

        An NPU's product in integers errs by some steps of its whole range, which a huge bias would widen for all.
        """
        if node is None or node.op != "get_attr":
            return self.values.get(node), None
        bias = operator.attrgetter(node.target)(self.module)
        is_huge = bias.abs() > _HUGE_BIAS
        if self._conversion.states.layout == "rows" or not is_huge.any():
            return self.g.constant(bias), None
        return self.g.constant(bias * ~is_huge), self.g.constant(bias * is_huge)
