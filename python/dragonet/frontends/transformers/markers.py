"""Operators that stand in a trace for what Dragonet computes in its own way. They have shapes and no kernels."""

from collections.abc import Callable
from typing import Any

import torch

NAMESPACE = "dragonet_decoder"
_LIBRARY = torch.library.Library(NAMESPACE, "DEF")


def _define(schema: str, result: Callable[..., torch.Tensor]) -> Any:
    name = _LIBRARY.define(schema)
    _LIBRARY.impl(name, result, "Meta")
    return getattr(getattr(torch.ops, NAMESPACE), name).default


def _with_width(x: torch.Tensor, width: int, *others: object) -> torch.Tensor:
    return x.new_empty(*x.shape[:-1], width)


def _alike(x: torch.Tensor, *others: object) -> torch.Tensor:
    return x.new_empty(x.shape)


# A `weight` is a position in the trace's list of them.
linear = _define("linear(Tensor x, int width, int weight, bool is_transposed, Tensor? bias) -> Tensor", _with_width)
routed_linear = _define(
    "routed_linear(Tensor x, int width, int weight, bool is_transposed, Tensor? bias, Tensor choices) -> Tensor",
    _with_width,
)
lookup = _define(
    "lookup(Tensor ids, int width, int weight) -> Tensor",
    lambda ids, width, weight: ids.new_empty(*ids.shape, width, dtype=torch.float32),
)
# Causal attention over the new keys and values and all the earlier ones, which `cache` names.
attend = _define(
    "attend(Tensor q, Tensor k, Tensor v, str cache, float scale, int window, float softcap) -> Tensor", _alike
)
# A whole cache with the new rows in it, for a model that computes its own attention.
extend = _define(
    "extend(Tensor rows, int slots, str cache) -> Tensor",
    lambda rows, slots, cache: rows.new_empty(*rows.shape[:2], slots, rows.shape[3]),
)
# These mark where the model is cut: after each embedding, and before the head.
embedded = _define("embedded(Tensor x) -> Tensor", _alike)
hidden = _define("hidden(Tensor x) -> Tensor", _alike)
