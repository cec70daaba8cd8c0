"""Markers: operators that stand in a trace for what Dragonet computes in its own way. They have only shape rules."""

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


# A `weight` is an index into the trace's list of weights.
linear = _define("linear(Tensor x, int width, int weight, bool is_transposed, Tensor? bias) -> Tensor", _with_width)
routed_linear = _define(
    "routed_linear(Tensor x, int width, int weight, bool is_transposed, Tensor? bias, Tensor choices) -> Tensor",
    _with_width,
)
lookup = _define(
    "lookup(Tensor ids, int width, int weight) -> Tensor",
    lambda ids, width, weight: ids.new_empty(*ids.shape, width, dtype=torch.float32),
)
# Causal attention over the new keys and values, and over the earlier ones in the cache named `cache`.
attend = _define(
    "attend(Tensor q, Tensor k, Tensor v, str cache, float scale, int window, float softcap) -> Tensor", _alike
)
# Like `attend`, with a bias on the scores that depends on the position: [1, heads, new tokens, new tokens].
attend_with_bias = _define(
    "attend_with_bias(Tensor q, Tensor k, Tensor v, str cache, float scale, Tensor bias) -> Tensor", _alike
)
# Cross-attention, over the keys and values that a decoder projects from an encoder's result.
attend_across = _define(
    "attend_across(Tensor q, Tensor k, Tensor v, str cache, float scale, float softcap, Tensor? bias) -> Tensor", _alike
)
# An encoder's attention, which has no cache. The mask and the bias are added to the scores.
attend_within = _define(
    "attend_within(Tensor q, Tensor k, Tensor v, float scale, Tensor? mask, Tensor? bias) -> Tensor",
    lambda q, k, v, *others: _with_width(q, v.shape[-1]),
)
# A whole cache with the new rows in it, for a model that computes its own attention.
extend = _define(
    "extend(Tensor rows, int slots, str cache) -> Tensor",
    lambda rows, slots, cache: rows.new_empty(*rows.shape[:2], slots, rows.shape[3]),
)
# These mark where the trace is cut into stages: after an encoder, after each embedding, and before the head.
encoded = _define("encoded(Tensor x) -> Tensor", _alike)
embedded = _define("embedded(Tensor x) -> Tensor", _alike)
hidden = _define("hidden(Tensor x) -> Tensor", _alike)
