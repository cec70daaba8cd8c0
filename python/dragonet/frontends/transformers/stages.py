"""Cuts a trace into its stages, and converts each: encode if there is an encoder, then embed, layers and head."""

import functools
import itertools
from collections.abc import Iterable
from typing import Any, cast

import torch
from torch.fx.node import Node

from ..._core import Error
from ..torch.builder import Value
from ..torch.origins import module_of
from . import biases, layers, markers
from .caches import POSITIONS, GraphStates
from .converter import Conversion, Converter
from .eager import Eager
from .low_rank import GraphUpdates
from .tracing import Trace


def _following(graph: torch.fx.Graph, starts: Iterable[Node]) -> set[Node]:
    """Returns `starts` and every node that depends on them."""
    found = set(starts)
    for node in graph.nodes:
        if any(source in found for source in node.all_input_nodes):
            found.add(node)
    return found


class Cut:
    """The nodes at which a trace's stages meet."""

    def __init__(self, trace: Trace) -> None:
        self.trace, graph = trace, trace.module.graph
        graph.eliminate_dead_code()
        self.tokens, self.position, *others = graph.find_nodes(op="placeholder")
        self.sources, self.old_states = others[: trace.source_inputs], others[trace.source_inputs :]
        self.encoded = graph.find_nodes(op="call_function", target=markers.encoded)
        self.across = graph.find_nodes(op="call_function", target=markers.attend_across)
        self.logits, *self.new_states = cast(list[Node], graph.output_node().args[0])
        hidden = graph.find_nodes(op="call_function", target=markers.hidden)
        if len(hidden) != 1:
            raise Error("its logits do not come from one output layer, so it cannot be cut into stages")
        self.hidden: Node = hidden[0]

        of_tokens = _following(graph, [self.tokens])
        later = _following(
            graph, [user for node in of_tokens if node.target is markers.embedded for user in node.users]
        )
        later |= _following(graph, [self.position, *others])
        # What the layers need from the tokens: their embeddings, and anything else that the model looks up for each
        # token.
        self.embeddings = [node for node in graph.nodes if node in of_tokens - later and later & node.users.keys()]
        # Nodes that depend only on the position stay on the CPU. So do the encoder's input tokens and their count, up
        # to the lookup of their embeddings.
        whole = [node for node in self.sources if not node.meta["val"].is_floating_point()]
        of_whole = _following(graph, whole[:1])
        lookups = [node for node in of_whole if node.target is markers.lookup]
        of_data = of_tokens | _following(graph, [*lookups, *(set(others) - set(whole))])
        for node in _following(graph, [self.position, *whole]) - of_data:
            node.meta["nn_module_stack"] = {"": (POSITIONS, "")}

    @property
    def embedding_widths(self) -> list[int]:
        return [node.meta["val"].numel() // self.trace.length for node in self.embeddings]


class Stage(Converter):
    """One stage's graph, with its states."""

    def __init__(self, cut: Cut, conversion: Conversion) -> None:
        super().__init__(cut.trace.module, conversion)
        self._cut = cut
        self.states = GraphStates(self.g, conversion.states, None)
        self.float_modules |= cut.trace.recurrent_modules
        self._eager = Eager(self.module, conversion.matrices.weights)
        self._in_head = _following(self.module.graph, [cut.hidden])
        self.head_modules = sorted({module_of(node)[0] for node in self._in_head if node.target is markers.linear})

    @classmethod
    def encode(cls, cut: Cut, conversion: Conversion) -> "Stage":
        """Converts the encoder, and the decoder's projections of its result, which fill the cross-attention caches."""
        stage = cls(cut, conversion)
        length = stage._bind_source()
        stage.outputs = stage.results(cut.encoded)
        for node in cut.across:
            keys, values = stage.results(node.all_input_nodes[1:3])
            stage.g.module = module_of(node)[0]
            stage.states.keep_source(keys, values, str(node.args[3]))
        if length is not None:
            stage.states.keep_source_length(length)
        return stage

    @classmethod
    def embed(cls, cut: Cut, conversion: Conversion) -> "Stage":
        stage = cls(cut, conversion)
        stage.inputs["token"] = stage.values[cut.tokens] = stage.g.input(torch.int64, [cut.trace.length])
        parts = [
            item.to(torch.float32).reshape(cut.trace.length, width)
            for item, width in zip(stage.results(cut.embeddings), cut.embedding_widths, strict=True)
        ]
        stage.outputs = [stage.g.concat(parts, 1)]
        return stage

    @classmethod
    def layers(cls, cut: Cut, conversion: Conversion, is_mutual: bool = False) -> "Stage":
        stage = cls(cut, conversion)
        embeddings = stage.g.input(torch.float32, [cut.trace.length, sum(cut.embedding_widths)])
        stage.inputs = {"embeddings": embeddings, "position": stage.g.input(torch.int64, [])}
        stage._bind(embeddings, stage.inputs["position"], keeps_state=True, is_mutual=is_mutual)
        # The encode stage has left these keys and values in the state.
        stage.values |= {rows: None for node in cut.across for rows in node.all_input_nodes[1:3]}
        hidden, *new_states = stage.results([cut.hidden, *cut.new_states])
        stage.outputs = [hidden.reshape(cut.trace.length, hidden.hints[-1])]
        stage.states.new.update({state.name: new for state, new in zip(conversion.recurrent, new_states, strict=True)})
        return stage

    @classmethod
    def head(cls, cut: Cut, conversion: Conversion) -> "Stage":
        stage, shape = cls(cut, conversion), cut.hidden.meta["val"].shape
        stage.inputs["hidden"] = stage.g.input(torch.float32, [cut.trace.length, shape[-1]])
        stage.values[cut.hidden] = stage.inputs["hidden"].reshape(*shape)
        (logits,) = stage.results([cut.logits])
        stage.outputs = [logits.reshape(cut.trace.length, logits.hints[-1])]
        return stage

    @classmethod
    def for_calibration(cls, cut: Cut, conversion: Conversion) -> "Stage":
        """Converts every stage but embed as one graph.

        Like the layers' graph, it has the hidden states as an output.
        """
        stage = cls(cut, conversion)
        stage.inputs["embeddings"] = stage.g.input(torch.float32, [cut.trace.length, sum(cut.embedding_widths)])
        stage.inputs["position"] = stage.g.input(torch.int64, [])
        stage._bind(stage.inputs["embeddings"], stage.inputs["position"], keeps_state=False)
        stage.states.source_length = stage._bind_source()
        stage.outputs = stage.results([cut.logits, cut.hidden])
        return stage

    def _bind_source(self) -> Value | None:
        """Adds the encoder's inputs, if there is one. Returns the source's length, if that varies."""
        for name, node in zip(("source", "length"), self._cut.sources, strict=False):
            self.inputs[name] = self.values[node] = self.g.input(node.meta["val"].dtype, node.meta["val"].shape)
        return self.inputs.get("length")

    def _bias_at(self, bias: Node, position: int) -> torch.Tensor:
        if bias in _following(self.module.graph, [self._cut.tokens, *self._cut.sources]):
            raise Error(
                "its attention bias depends on the tokens, and Dragonet supports only one that depends on their "
                "distance"
            )
        result: torch.Tensor = self._eager.values_of([bias], {self._cut.position: torch.tensor(position)})[0]
        return result

    def _bind_biases(self) -> None:
        """Replaces each attention bias by a table indexed by distance.

        Cross-attention may have only a bias of zeros.
        """
        for bias in {node.all_input_nodes[3] for node in self._cut.across if node.args[6] is not None}:
            if self._bias_at(bias, 1).any():
                raise Error("its cross-attention has a bias on its scores")
            self.values[bias] = None
        tables, size = self._conversion.biases, self._conversion.states.slots
        for node in self.module.graph.find_nodes(op="call_function", target=markers.attend_with_bias):
            cache, bias = node.args[3], node.args[5]
            if bias not in self.values:
                if cache not in tables:
                    tables[cache] = biases.tabulate(functools.partial(self._bias_at, bias), size)
                self.values[bias] = self.states.bias_from(tables[cache], self._cut.trace.length)

    def _bind(self, embeddings: Value, position: Value, keeps_state: bool, is_mutual: bool = False) -> None:
        cut = self._cut
        self.states = GraphStates(self.g, self._conversion.states, position if keeps_state else None, is_mutual)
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
        self._bind_biases()

    def _convert(self, node: Node, args: Any, kwargs: Any) -> Any:
        match node.target:
            case markers.attend:
                return self.states.attend(*args)
            case markers.attend_with_bias:
                return self.states.attend_with_bias(*args)
            case markers.attend_across:
                shape = node.all_input_nodes[1].meta["val"].shape
                q, k, v, cache, scale, softcap, _ = args
                return self.states.attend_across(q, k, v, cache, scale, softcap, shape)
            case markers.extend:
                return self.states.extend(*args)
            case markers.linear if node in self._in_head and not args[3]:
                return layers.linear_in_pieces(args[0], self._conversion.matrices, args[2], args[4])
        return super()._convert(node, args, kwargs)
