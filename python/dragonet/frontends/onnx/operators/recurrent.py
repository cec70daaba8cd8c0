"""RNN, GRU and LSTM. One matmul projects the inputs of all steps, and only the state's matmul is repeated."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

from ...torch.builder import Dim, Value
from ...torch.converters import movement
from ...torch.converters.layers import linear
from ...torch.converters.recurrent import split_gates
from ..builder import FoldingBuilder
from ..loops import repeat
from ..nodes import Node, converts, padded
from .elementwise import activation
from .indexing import reversed_within

_MOST_UNROLLED_STEPS = 512
_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@dataclasses.dataclass(frozen=True)
class _Cell:
    """One time step in one direction: computes the next state from the projected input and the state."""

    node: Node
    functions: list[Callable[[Value], Value]]

    def gate(self, which: int, x: Value) -> Value:
        limit = self.node.get("clip", None)
        return self.functions[which](x if limit is None else x.apply("clamp", alpha=-limit, beta=limit))

    def rnn(
        self, from_input: Value, state: list[Value], weight: Value, bias: Value, peepholes: Value | None
    ) -> list[Value]:
        return [self.gate(0, from_input + linear(from_input.g, state[0], weight, bias))]

    def gru(
        self, from_input: Value, state: list[Value], weight: Value, bias: Value, peepholes: Value | None
    ) -> list[Value]:
        g, old, (update, reset, new_gate) = from_input.g, state[0], split_gates(from_input, 3)
        size = old.shape[-1]
        if self.node.get("linear_before_reset", 0):
            old_update, old_reset, carried = split_gates(linear(g, old, weight, bias), 3)
            carried = self.gate(0, reset + old_reset) * carried
        else:
            old_update, old_reset = split_gates(
                linear(g, old, weight.slice(0, 0, 2 * size), bias.slice(0, 0, 2 * size)), 2
            )
            last = [item.slice(0, 2 * size, size) for item in (weight, bias)]
            carried = linear(g, self.gate(0, reset + old_reset) * old, *last)
        candidate = self.gate(1, new_gate + carried)
        return [candidate + self.gate(0, update + old_update) * (old - candidate)]

    def lstm(
        self, from_input: Value, state: list[Value], weight: Value, bias: Value, peepholes: Value | None
    ) -> list[Value]:
        total = from_input + linear(from_input.g, state[0], weight, bias)
        input_gate, output_gate, forget_gate, new_gate = split_gates(total, 4)
        by_gate = split_gates(peepholes, 3) if peepholes else None

        def activated(gate: Value, peephole: int, memory: Value) -> Value:
            return self.gate(0, gate + by_gate[peephole] * memory if by_gate else gate)

        input_gate = activated(input_gate, 0, state[1])
        forget_gate = 1 - input_gate if self.node.get("input_forget", 0) else activated(forget_gate, 2, state[1])
        memory = forget_gate * state[1] + input_gate * self.gate(1, new_gate)
        return [activated(output_gate, 1, memory) * self.functions[2](memory), memory]


def _run_forwards(
    g: FoldingBuilder, cell: _Cell, from_input: Value, state: list[Value], fixed: list[Any]
) -> list[Value]:
    """Returns the last state, then all steps' outputs.

    `fixed` holds the sequences' lengths and the cell's parameters.
    """

    def step(g: FoldingBuilder, index: Dim, state: list[Value], outer: list[Any]) -> Any:
        from_input, lengths, *parameters = outer
        after = getattr(cell, cell.node.op.lower())(from_input.slice(0, index, 1).squeeze(0), state, *parameters)
        output = after[0]
        if lengths:
            is_running = lengths.unsqueeze(1).apply("gt", index)
            after = [g.where(is_running, new, old, old.dtype) for new, old in zip(after, state, strict=True)]
            output = g.where(is_running, output, 0, output.dtype)
        return None, [new.reshape(*old.shape) for new, old in zip(after, state, strict=True)], [output]

    *last, outputs = repeat(g, from_input.shape[0], None, state, [from_input, *fixed], step, _MOST_UNROLLED_STEPS)
    return [*last, outputs.reshape(from_input.shape[0], *state[0].shape)]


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

    def reversed_in_time(sequences: Value) -> Value:
        return reversed_within(g, sequences, lengths) if lengths else movement.flip(g, sequences, [0])

    results = []
    for i, backwards in enumerate(directions):
        weight, recurrence = (item.slice(0, i, 1).squeeze(0) for item in (weights, recurrences))
        bias, peephole = (item and item.slice(0, i, 1).squeeze(0) for item in (biases, peepholes))
        input_bias, recurrent_bias = split_gates(bias or g.full([2 * width], 0, x.dtype), 2)
        state = [
            first.move(batch_axis, 1).slice(0, i, 1).reshape(x.shape[1], size)
            if first
            else g.full([x.shape[1], size], 0, x.dtype)
            for first in firsts
        ]
        each = len(_ACTIVATIONS[node.op])
        cell, from_input = (
            _Cell(node, functions[i * each : (i + 1) * each]),
            linear(g, reversed_in_time(x) if backwards else x, weight, input_bias),
        )
        *last, outputs = _run_forwards(g, cell, from_input, state, [lengths, recurrence, recurrent_bias, peephole])
        if lengths:
            # As in ONNX Runtime, a sequence of no steps ends with zeros.
            last = [g.where(lengths.unsqueeze(1).to(torch.bool), item, 0, x.dtype) for item in last]
        results.append(
            [(reversed_in_time(outputs) if backwards else outputs).unsqueeze(1), *(item.unsqueeze(0) for item in last)]
        )
    every, *last = (g.concat(parts, 1 if i == 0 else 0) for i, parts in enumerate(zip(*results, strict=True)))
    return [every if batch_axis else every.move(2, 0), *(item.move(1, batch_axis) for item in last)]
