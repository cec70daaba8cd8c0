"""If, Loop and Scan."""

from typing import Any

import torch

from ...._core import Error
from ...torch.builder import Dim, UnsupportedError, Value
from ...torch.converters import movement
from ..builder import FoldingBuilder
from ..control import branch
from ..loops import repeat
from ..nodes import Node, converts

_MOST_UNROLLED_NODES = 2048


def _translate(node: Node, name: str, g: FoldingBuilder, inputs: list[Any], captured: list[Any]) -> list[Any]:
    return node.translate(g, node.get(name), inputs, dict(zip(node.captured, captured, strict=True)))


def _most_unrolled(node: Node) -> int:
    return max(_MOST_UNROLLED_NODES // (len(node.get("body").node) + 1), 1)


@converts("If")
def choose(g: FoldingBuilder, node: Node, condition: Value) -> list[Any]:
    def side(g: FoldingBuilder, holds: bool, captured: list[Any]) -> list[Any]:
        return _translate(node, "then_branch" if holds else "else_branch", g, [], captured)

    captured, parts_before = list(node.captured.values()), len(g.findings.parts)
    if condition.constant is None:
        try:
            return branch(g, condition, captured, side)
        except (UnsupportedError, Error):
            # The other branch does not fit the example's shapes, or has another rank, as around a Squeeze. So the
            # condition is fixed at the example's value.
            del g.findings.parts[parts_before:]
    return side(g, bool(g.pinned(condition, "the condition")[0]), captured)


@converts("Loop")
def loop(g: FoldingBuilder, node: Node, count: Value | None, starts: Value | None = None, *state: Any) -> list[Any]:
    def body(g: FoldingBuilder, index: Dim, state: list[Any], captured: list[Any]) -> Any:
        # Paddle declares the iteration number and the condition as vectors of one element.
        counter, condition = ([1] * len(item.type.tensor_type.shape.dim) for item in node.get("body").input[:2])
        inputs = [g.vector([index]).reshape(*counter), g.full(condition, True, torch.bool), *state]
        proceed, *results = _translate(node, "body", g, inputs, captured)
        return proceed, results[: len(state)], results[len(state) :]

    iterations = g.dims(count)[0] if count else None
    return repeat(g, iterations, starts, list(state), list(node.captured.values()), body, _most_unrolled(node))


@converts("Scan")
def scan(g: FoldingBuilder, node: Node, *inputs: Value) -> list[Any]:
    if node.opset < 9:
        raise UnsupportedError("Dragonet supports Scan from opset 9 on; export the model with a later opset")
    count = node.get("num_scan_inputs")
    state = list(inputs[:-count])

    def settings(side: str, length: int) -> list[tuple[int, list[int]]]:
        axes, turns = (node.get(f"scan_{side}_{name}", None) or [0] * length for name in ("axes", "directions"))
        return [(axis, [0] * turn) for axis, turn in zip(axes, turns, strict=True)]

    def body(g: FoldingBuilder, index: Dim, state: list[Any], outer: list[Any]) -> Any:
        rows = [sequence.slice(0, index, 1).squeeze(0) for sequence in outer[:count]]
        results = _translate(node, "body", g, [*state, *rows], outer[count:])
        return None, results[: len(state)], results[len(state) :]

    given = zip(inputs[-count:], settings("input", count), strict=True)
    sequences = [movement.flip(g, x.move(axis, 0), turn) for x, (axis, turn) in given]
    fixed = [*sequences, *node.captured.values()]
    results = repeat(g, sequences[0].shape[0], None, state, fixed, body, _most_unrolled(node))
    stacked = zip(results[len(state) :], settings("output", len(results) - len(state)), strict=True)
    return [*results[: len(state)], *(movement.flip(g, x, turn).move(0, axis) for x, (axis, turn) in stacked)]
