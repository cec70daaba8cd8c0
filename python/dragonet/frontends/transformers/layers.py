"""Converts the markers that have weights to the compiler's operators."""

import functools
import itertools
import os
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
import torch

from ... import _core
from ..torch.builder import Builder, Value
from .weights import LazyWeight, pieces_of


class Matrices:
    """Gives all graphs the same object for the same weight, so that the compiler quantizes and stores it once."""

    def __init__(self, weights: Sequence[LazyWeight]) -> None:
        self.weights = weights
        self._made: dict[Hashable, _core.StoredWeight] = {}

    def stored(self, g: Builder, key: Hashable, shape: list[int], read: Callable[[], Any]) -> Value:
        if key not in self._made:
            self._made[key] = _core.StoredWeight.create(shape, lambda: np.ascontiguousarray(read()).reshape(shape))
        return Value(g, g.graph.add_stored(self._made[key]), torch.float32, shape)

    def piece(self, g: Builder, number: int, rows: range) -> Value:
        weight = self.weights[number]
        return self.stored(g, (number, rows), [len(rows), weight.shape[1]], functools.partial(weight.read, rows))

    def joined(self, g: Builder, numbers: Sequence[int], is_transposed: bool) -> Value:
        """Returns several weights stacked into one matrix, with a row for each output."""
        weights = [self.weights[number] for number in numbers]
        depth = weights[0].shape[-2 if is_transposed else -1]

        def read() -> Any:
            parts = [weight.read().mT if is_transposed else weight.read() for weight in weights]
            return np.concatenate(parts) if len(parts) > 1 else parts[0]

        shape = [sum(weight.numel() for weight in weights) // depth, depth]
        return self.stored(g, (*numbers, is_transposed), shape, read)


def joined_name(names: Sequence[str]) -> str:
    """Names a joined layer: mlp.gate_proj and mlp.up_proj give mlp.gate_up_proj; q_, k_ and v_proj give qkv_proj."""
    if len(set(names)) == 1:
        return names[0]
    start = os.path.commonprefix(names)  # noqa: RUF071
    start = start[: max(start.rfind("."), start.rfind("_")) + 1]
    end = f"_{names[0].rpartition('_')[2]}"
    end = end if all(name.removeprefix(start).endswith(end) for name in names) else ""
    stems = [name.removeprefix(start).removesuffix(end) for name in names]
    return start + ("" if all(len(stem) == 1 for stem in stems) else "_").join(stems) + end


def bias_of(g: Builder, bias: Value | None, width: int) -> Value:
    return g.constant(torch.zeros(width)) if bias is None else bias.flatten()


def joined_linears(x: Value, weight: Value, widths: Sequence[int], biases: Sequence[Value | None]) -> list[Value]:
    """Computes layers that read the same input as one matmul, so that the input is quantized once."""
    g = x.g
    result = x.apply("linear", weight, g.concat([bias_of(g, *item) for item in zip(biases, widths, strict=True)], 0))
    starts = itertools.accumulate(widths, initial=0)
    return [result.slice(-1, start, width) for start, width in zip(starts, widths, strict=False)]


def linear_in_pieces(x: Value, matrices: Matrices, number: int, bias: Value | None) -> Value:
    g, weight = x.g, matrices.weights[number]
    bias = bias_of(g, bias, len(weight))
    parts = [
        x.apply("linear", matrices.piece(g, number, rows), bias.slice(0, rows.start, len(rows)))
        for rows in pieces_of(weight)
    ]
    return g.concat(parts, -1)


def lookup_in_pieces(ids: Value, matrices: Matrices, number: int) -> Value:
    g = ids.g
    first, *others = pieces_of(matrices.weights[number])

    def look_up(rows: range) -> Value:
        within = (ids - rows.start).apply("maximum", 0).apply("minimum", len(rows) - 1)
        return matrices.piece(g, number, rows).take(0, within)

    result = look_up(first)
    for rows in others:
        result = g.where(ids.apply("ge", rows.start).unsqueeze(-1), look_up(rows), result, torch.float32)
    return result
