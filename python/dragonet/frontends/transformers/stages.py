"""Cuts a trace into its three stages, embed, layers and head, and converts each as any other graph is."""

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any, cast

import torch
from torch.fx.node import Node

from ..._core import Error
from ..torch.builder import UnsupportedError, Value
from ..torch.origins import module_of
from ..torch.walker import Walker
from . import layers, markers
from .caches import POSITIONS, GraphStates, States
from .low_rank import GraphUpdates, Updates
from .tracing import RecurrentState, Trace

# A layer reads a norm's results, and its own are mostly under this.
_HUGE_BIAS = 16


def _following(graph: torch.fx.Graph, starts: Iterable[Node]) -> set[Node]:
    """`starts` and all that depends on them."""
    found = set(starts)
    for node in graph.nodes:
        if any(source in found for source in node.all_input_nodes):
            found.add(node)
    return found


class Cut:
    """The places at which a trace's stages meet."""

    def __init__(self, trace: Trace) -> None:
        self.trace, graph = trace, trace.module.graph
        graph.eliminate_dead_code()
        self.tokens, self.position, *self.old_states = graph.find_nodes(op="placeholder")
        self.logits, *self.new_states = cast(list[Node], graph.output_node().args[0])
        hidden = graph.find_nodes(op="call_function", target=markers.hidden)
        if len(hidden) != 1:
            raise Error("its logits do not come from one output layer, so it cannot be cut into stages")
        self.hidden: Node = hidden[0]

        of_tokens = _following(graph, [self.tokens])
        later = _following(
            graph, [user for node in of_tokens if node.target is markers.embedded for user in node.users]
        )
        later |= _following(graph, [self.position, *self.old_states])
        # What the layers need of the tokens: their embeddings, and whatever else the model looks up for each.
        self.embeddings = [node for node in graph.nodes if node in of_tokens - later and later & node.users.keys()]
        for node in _following(graph, [self.position]) - of_tokens - _following(graph, self.old_states):
            node.meta["nn_module_stack"] = {"": (POSITIONS, "")}

    @property
    def embedding_widths(self) -> list[int]:
        return [node.meta["val"].numel() // self.trace.length for node in self.embeddings]


@dataclasses.dataclass
class Conversion:
    """What all of a model's graphs share. To a `Walker` it is the host."""

    matrices: layers.Matrices
    states: States
    recurrent: Sequence[RecurrentState]
    updates: Updates
    modules: set[str] = dataclasses.field(default_factory=set)
    problems: dict[str, None] = dataclasses.field(default_factory=dict)
    kernel_libraries: Sequence[str] = ()
    packaged: Sequence[str] = ()

    def convert_control(self, walker: Walker, loops: bool, args: Sequence[Any]) -> list[Value]:
        raise UnsupportedError("a decoder cannot branch or loop on its data")


class Stage(Walker):
    """One graph, with its `inputs` and `outputs` by name, and its states."""

    def __init__(self, cut: Cut, conversion: Conversion) -> None:
        super().__init__(conversion, cut.trace.module, {})
        self._cut, self._conversion = cut, conversion
        self.inputs: dict[str, Value] = {}
        self.outputs: list[Value] = []
        self.states = GraphStates(self.g, conversion.states, None)
        self.updates: GraphUpdates | None = None
        self.modules: set[str] = set()
        self.recurrent_modules = cut.trace.recurrent_modules
        self._joined: dict[Node, Value] = {}
        self._in_head = _following(self.module.graph, [cut.hidden])
        self.head_modules = sorted({module_of(node)[0] for node in self._in_head if node.target is markers.linear})

    @classmethod
    def embed(cls, cut: Cut, conversion: Conversion) -> "Stage":
        stage = cls(cut, conversion)
        stage.inputs["token"] = stage.values[cut.tokens] = stage.g.input(torch.int64, [cut.trace.length])
        parts = [
            own.to(torch.float32).reshape(cut.trace.length, width)
            for own, width in zip(stage._results(cut.embeddings), cut.embedding_widths, strict=True)
        ]
        stage.outputs = [stage.g.concat(parts, 1)]
        return stage

    @classmethod
    def layers(cls, cut: Cut, conversion: Conversion) -> "Stage":
        stage = cls(cut, conversion)
        embeddings = stage.g.input(torch.float32, [cut.trace.length, sum(cut.embedding_widths)])
        stage.inputs = {"embeddings": embeddings, "position": stage.g.input(torch.int64, [])}
        stage._bind(embeddings, stage.inputs["position"], keeps_state=True)
        hidden, *new_states = stage._results([cut.hidden, *cut.new_states])
        stage.outputs = [hidden.reshape(cut.trace.length, hidden.hints[-1])]
        stage.states.new.update({state.name: new for state, new in zip(conversion.recurrent, new_states, strict=True)})
        return stage

    @classmethod
    def head(cls, cut: Cut, conversion: Conversion) -> "Stage":
        stage, shape = cls(cut, conversion), cut.hidden.meta["val"].shape
        stage.inputs["hidden"] = stage.g.input(torch.float32, [cut.trace.length, shape[-1]])
        stage.values[cut.hidden] = stage.inputs["hidden"].reshape(*shape)
        (logits,) = stage._results([cut.logits])
        stage.outputs = [logits.reshape(cut.trace.length, logits.hints[-1])]
        return stage

    @classmethod
    def for_calibration(cls, cut: Cut, conversion: Conversion) -> "Stage":
        """The layers and the head together. The hidden states are an output too, as they are of the layers alone."""
        stage = cls(cut, conversion)
        stage.inputs["embeddings"] = stage.g.input(torch.float32, [cut.trace.length, sum(cut.embedding_widths)])
        stage.inputs["position"] = stage.g.input(torch.int64, [])
        stage._bind(stage.inputs["embeddings"], stage.inputs["position"], keeps_state=False)
        stage.outputs = stage._results([cut.logits, cut.hidden])
        return stage

    def _bind(self, embeddings: Value, position: Value, keeps_state: bool) -> None:
        cut = self._cut
        self.states = GraphStates(self.g, self._conversion.states, position if keeps_state else None)
        self.values[cut.position] = position
        if self._conversion.updates.choices > 1:
            choice = self.inputs["adapter"] = self.g.input(torch.int64, [])
            self.updates = GraphUpdates(self.g, self._conversion.updates, self._conversion.matrices, choice)
        starts = itertools.accumulate(cut.embedding_widths, initial=0)
        for node, start, width in zip(cut.embeddings, starts, cut.embedding_widths, strict=False):
            traced = node.meta["val"]
            self.values[node] = embeddings.slice(1, start, width).reshape(*traced.shape).to(traced.dtype)
        for node, state in zip(cut.old_states, self._conversion.recurrent, strict=True):
            self.values[node] = self.states.read_recurrent(state.name, state.shape)

    def _results(self, wanted: Sequence[Node]) -> list[Value]:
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
            case markers.embedded | markers.hidden:
                return args[0]
            case markers.attend:
                return self.states.attend(*args)
            case markers.extend:
                return self.states.extend(*args)
            case markers.lookup:
                return layers.lookup_in_pieces(args[0], matrices, args[2])
            case markers.routed_linear:
                x, width, number, is_transposed, bias, choices = args
                weight = matrices.joined(g, [number], is_transposed)
                bias = layers.bias_of(g, bias, weight.hints[0])
                return g.emit("routed_linear", x, weight, bias, choices, experts=weight.hints[0] // width)
            case markers.linear if node in self._in_head and not args[3]:
                return layers.linear_in_pieces(args[0], matrices, args[2], args[4])
            case markers.linear:
                return self._joined.pop(node) if node in self._joined else self._join_linears(node, args[0])
        return super()._convert(node, args, kwargs)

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
