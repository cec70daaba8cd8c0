"""Runs a trace in PyTorch, markers included."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx.node import Node, map_arg
from torch.nn import functional

from . import markers
from .weights import LazyWeight


def _attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, window: int, softcap: float) -> Any:
    """Computes causal attention over the given tokens alone, with no cache."""
    k, v = (rows.repeat_interleave(q.shape[1] // k.shape[1], 1) for rows in (k, v))
    scores = q @ k.mT * scale
    if softcap:
        scores = softcap * (scores / softcap).tanh()
    seen = torch.ones(scores.shape[2:], dtype=torch.bool).tril().triu(1 - (window or scores.shape[2]))
    return scores.masked_fill(~seen, -torch.inf).softmax(3) @ v


def _routed_linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, choices: torch.Tensor) -> Any:
    result = x.new_empty(len(x), weight.shape[1])
    for expert in choices.unique():
        rows = choices == expert
        result[rows] = functional.linear(x[rows], weight[expert], None if bias is None else bias[expert])
    return result


class Eager(torch.fx.Interpreter):
    def __init__(self, module: torch.fx.GraphModule, weights: Sequence[LazyWeight]) -> None:
        super().__init__(module)
        self._weights = weights

    def _weight(self, number: int, is_transposed: bool) -> torch.Tensor:
        weight = self._weights[number].read()
        return weight.mT if is_transposed else weight

    def values_of(self, nodes: Sequence[Node], known: Mapping[Node, Any]) -> list[Any]:
        """Computes only what leads from the `known` values to `nodes`, and returns their values."""

        @functools.cache
        def value_of(node: Node) -> Any:
            if node in known:
                return known[node]
            return getattr(self, node.op)(node.target, map_arg(node.args, value_of), map_arg(node.kwargs, value_of))

        return [value_of(node) for node in nodes]

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        match target:
            case markers.encoded | markers.embedded | markers.hidden:
                return args[0]
            case markers.lookup:
                return functional.embedding(args[0], self._weights[args[2]])
            case markers.linear:
                return functional.linear(args[0], self._weight(*args[2:4]), args[4])
            case markers.routed_linear:
                return _routed_linear(args[0], self._weight(*args[2:4]), *args[4:])
            case markers.attend:
                return _attend(*args[:3], *args[4:])
        return target(*args, **kwargs)
