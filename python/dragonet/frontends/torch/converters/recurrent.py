"""RNN, GRU and LSTM, unrolled. One matmul projects the inputs of all steps, and only the state's matmul is repeated."""

from collections.abc import Callable, Sequence

from ..builder import Builder, UnsupportedError, Value
from .layers import linear
from .registry import converts, fixed

# Computes the next state from the projected input, the projected state, and the state.
Cell = Callable[[Value, Value, list[Value]], list[Value]]


def split_gates(x: Value, count: int) -> list[Value]:
    """Splits the last axis into `count` equal parts."""
    size = x.shape[-1] // count
    return [x.slice(-1, size * i, size) for i in range(count)]


def _lstm_cell(from_input: Value, from_state: Value, state: list[Value]) -> list[Value]:
    input_gate, forget_gate, new_gate, output_gate = split_gates(from_input + from_state, 4)
    memory = forget_gate.apply("sigmoid") * state[1] + input_gate.apply("sigmoid") * new_gate.apply("tanh")
    return [output_gate.apply("sigmoid") * memory.apply("tanh"), memory]


def _gru_cell(from_input: Value, from_state: Value, state: list[Value]) -> list[Value]:
    (reset, update, new_gate), (old_reset, old_update, old) = split_gates(from_input, 3), split_gates(from_state, 3)
    candidate = (new_gate + (reset + old_reset).apply("sigmoid") * old).apply("tanh")
    return [candidate + (update + old_update).apply("sigmoid") * (state[0] - candidate)]


def _run_direction(
    g: Builder, cell: Cell, x: Value, state: list[Value], weights: Sequence[Value], has_biases: bool, backwards: bool
) -> tuple[Value, list[Value]]:
    biases = weights[2:4] if has_biases else [None, None]
    from_input = linear(g, x, weights[0], biases[0])
    outputs = {}
    steps = range(fixed(x.shape[0], "the length of a recurrent layer's sequence"))
    for step in reversed(steps) if backwards else steps:
        state = cell(from_input.slice(0, step, 1), linear(g, state[0], weights[1], biases[1]), state)
        if len(weights) % 2:
            state[0] = linear(g, state[0], weights[-1], None)  # This is an LSTM with proj_size.
        outputs[step] = state[0]
    return g.concat([outputs[step] for step in steps], 0), state


def _recurrent(cell: Cell) -> Callable[..., list[Value]]:
    def convert(
        g: Builder,
        x: Value,
        initial: Value | Sequence[Value],
        weights: Sequence[Value],
        has_biases: bool,
        layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> list[Value]:
        if train and dropout and layers > 1:
            raise UnsupportedError("dropout between layers is for training; call model.eval()")
        directions = 2 if bidirectional else 1
        each = len(weights) // (layers * directions)
        x = x.move(0, 1) if batch_first else x
        finals = []
        for layer in range(layers):
            outputs: list[Value] = []
            for i in range(layer * directions, (layer + 1) * directions):
                state = [part.slice(0, i, 1) for part in ([initial] if isinstance(initial, Value) else initial)]
                output, final = _run_direction(
                    g, cell, x, state, weights[i * each : (i + 1) * each], has_biases, bool(outputs)
                )
                outputs.append(output)
                finals.append(final)
            x = g.concat(outputs, 2)
        return [x.move(0, 1) if batch_first else x, *(g.concat(parts, 0) for parts in zip(*finals, strict=True))]

    return convert


converts("lstm.input")(_recurrent(_lstm_cell))
converts("gru.input")(_recurrent(_gru_cell))
converts("rnn_tanh.input")(_recurrent(lambda from_input, from_state, state: [(from_input + from_state).apply("tanh")]))
converts("rnn_relu.input")(_recurrent(lambda from_input, from_state, state: [(from_input + from_state).apply("relu")]))
