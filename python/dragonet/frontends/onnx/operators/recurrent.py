"""RNN, GRU and LSTM. The inputs of all steps go through one product, and only the state's is repeated."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from ...torch.builder import Dim, Value
from ...torch.converters import movement
from ...torch.converters.layers import linear
from ..builder import FoldingBuilder
from ..nodes import Node, converts, padded
from ..rounds import repeat
from .elementwise import activation
from .indexing import reversed_within

_MOST_UNROLLED_STEPS = 512
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


def _gates(x: Value, count: int) -> list[Value]:
    size = x.shape[-1] // count
    return [x.slice(-1, size * i, size) for i in range(count)]


@dataclasses.dataclass(frozen=True)
class _Cell:
    """One direction's step, from the input's product and the state to the next state."""

    node: Node
    functions: list[Callable[[Value], Value]]

    def gate(self, which: int, x: Value) -> Value:
        limit = self.node.get("clip", None)
        return self.functions[which](x if limit is None else x.apply("clamp", alpha=-limit, beta=limit))

    def rnn(self, given: Value, state: list[Value], weight: Value, bias: Value, peepholes: Value | None) -> list[Value]:
        return [self.gate(0, given + linear(given.g, state[0], weight, bias))]

    def gru(self, given: Value, state: list[Value], weight: Value, bias: Value, peepholes: Value | None) -> list[Value]:
        g, old, (update, reset, fresh) = given.g, state[0], _gates(given, 3)
        size = old.shape[-1]
        if self.node.get("linear_before_reset", 0):
            old_update, old_reset, carried = _gates(linear(g, old, weight, bias), 3)
            carried = self.gate(0, reset + old_reset) * carried
        else:
            old_update, old_reset = _gates(linear(g, old, weight.slice(0, 0, 2 * size), bias.slice(0, 0, 2 * size)), 2)
            last = [own.slice(0, 2 * size, size) for own in (weight, bias)]
            carried = linear(g, self.gate(0, reset + old_reset) * old, *last)
        candidate = self.gate(1, fresh + carried)
        return [candidate + self.gate(0, update + old_update) * (old - candidate)]

    def lstm(
        self, given: Value, state: list[Value], weight: Value, bias: Value, peepholes: Value | None
    ) -> list[Value]:
        admit, show, keep, fresh = _gates(given + linear(given.g, state[0], weight, bias), 4)
        sees = _gates(peepholes, 3) if peepholes else None
        admit = self.gate(0, admit + sees[0] * state[1] if sees else admit)
        keep = (
            1 - admit if self.node.get("input_forget", 0) else self.gate(0, keep + sees[2] * state[1] if sees else keep)
        )
        memory = keep * state[1] + admit * self.gate(1, fresh)
        return [self.gate(0, show + sees[1] * memory if sees else show) * self.functions[2](memory), memory]


def _run_forwards(g: FoldingBuilder, cell: _Cell, given: Value, state: list[Value], fixed: list[Any]) -> list[Value]:
    """The last state, and then every step's output. `fixed` are the sequences' lengths and the cell's parameters."""

    def step(g: FoldingBuilder, index: Dim, state: list[Value], outer: list[Any]) -> Any:
        given, lengths, *parameters = outer
        after = getattr(cell, cell.node.op.lower())(given.slice(0, index, 1).squeeze(0), state, *parameters)
        output = after[0]
        if lengths:
            is_running = lengths.unsqueeze(1).apply("gt", index)
            after = [g.where(is_running, new, old, old.dtype) for new, old in zip(after, state, strict=True)]
            output = g.where(is_running, output, 0, output.dtype)
        return None, [new.reshape(*old.shape) for new, old in zip(after, state, strict=True)], [output]

    *last, outputs = repeat(g, given.shape[0], None, state, [given, *fixed], step, _MOST_UNROLLED_STEPS)
    return [*last, outputs.reshape(given.shape[0], *state[0].shape)]


@converts("RNN", "GRU", "LSTM")
def recurrent(
    g: FoldingBuilder, node: Node, x: Value, weights: Value, recurrences: Value, *optional: Any
) -> list[Value]:
    biases, lengths, *firsts, peepholes = padded(optional, 5)
    direction, batch_axis = node.get("direction", "forward"), 0 if node.get("layout", 0) else 1
    directions = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    x, firsts = x.move(batch_axis, 1), firsts[: 2 if node.op == "LSTM" else 1]
    width, size = recurrences.shape[1:]
    names = node.get("activations", None) or _ACTIVATIONS[node.op] * len(directions)
    alphas, betas = list(node.get("activation_alpha", [])), list(node.get("activation_beta", []))
    functions = [activation(name, alphas, betas) for name in names]
    if lengths and lengths.constant is not None and all(length == x.shape[0] for length in lengths.constant.tolist()):
        lengths = None

    def turned(sequences: Value) -> Value:
        return reversed_within(g, sequences, lengths) if lengths else movement.flip(g, sequences, [0])

    results = []
    for i, backwards in enumerate(directions):
        weight, recurrence = (own.slice(0, i, 1).squeeze(0) for own in (weights, recurrences))
        bias, peephole = (own and own.slice(0, i, 1).squeeze(0) for own in (biases, peepholes))
        own_bias, recurrent_bias = _gates(bias or g.full([2 * width], 0, x.dtype), 2)
        state = [
            first.move(batch_axis, 1).slice(0, i, 1).reshape(x.shape[1], size)
            if first
            else g.full([x.shape[1], size], 0, x.dtype)
            for first in firsts
        ]
        each = len(_ACTIVATIONS[node.op])
        cell, given = (
            _Cell(node, functions[i * each : (i + 1) * each]),
            linear(g, turned(x) if backwards else x, weight, own_bias),
        )
        *last, outputs = _run_forwards(g, cell, given, state, [lengths, recurrence, recurrent_bias, peephole])
        if lengths:
            # As in ONNX Runtime, a sequence of no steps ends with zeros.
            last = [g.where(lengths.unsqueeze(1).to(torch.bool), own, 0, x.dtype) for own in last]
        results.append([(turned(outputs) if backwards else outputs).unsqueeze(1), *(own.unsqueeze(0) for own in last)])
    every, *last = (g.concat(parts, 1 if i == 0 else 0) for i, parts in enumerate(zip(*results, strict=True)))
    return [every if batch_axis else every.move(2, 0), *(own.move(1, batch_axis) for own in last)]
