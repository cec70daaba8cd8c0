"""Measures a language model's speed, and its agreement with a reference."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from .conversation import native_of
from .model import LanguageModel

Logits = Callable[[Sequence[int]], npt.NDArray[Any]]


@dataclasses.dataclass(frozen=True)
class Speed:
    first_token_seconds: float
    prefill_tokens_per_second: float
    decode_tokens_per_second: float


@dataclasses.dataclass(frozen=True)
class Agreement:
    tokens: int
    reference_perplexity: float
    perplexity: float
    mean_kl: float  # In nats, from the reference.
    top_1: float  # The fraction of positions at which both models have the same top token.


def logits_of(model: LanguageModel) -> Logits:
    """Returns a function from tokens to logits.

    With an encoder, the logits are those of a reply that repeats its prompt.
    """
    if not (start := model.start_tokens):
        return model.logits
    return lambda ids: model.logits([*start, *ids], source=ids or start)[len(start) :]


def speed(model: LanguageModel, prompt_tokens: int, new_tokens: int) -> Speed:
    """Times one greedy reply to random tokens, from an empty cache, as `dragonet bench` does."""
    return Speed(**_core.time_reply(model.program.executable.load(), native_of(model), prompt_tokens, new_tokens))


def _log_softmax(logits: npt.NDArray[Any]) -> npt.NDArray[Any]:
    shifted = logits - logits.max()
    result: npt.NDArray[Any] = shifted - np.log(np.exp(shifted).sum(dtype=np.float64))
    return result


def agreement(reference: Logits, other: Logits, stretches: Sequence[Sequence[int]]) -> Agreement:
    """Compares two models' logits.

    Each stretch of tokens runs from an empty cache, and each token but its last predicts the next.
    """
    rows = []
    for ids in stretches:
        for want, got, following in zip(reference(ids[:-1]), other(ids[:-1]), ids[1:], strict=True):
            p, q = _log_softmax(want), _log_softmax(got)
            rows.append((-p[following], -q[following], np.exp(p) @ (p - q), p.argmax() == q.argmax()))
    exact, rounded, divergence, same = map(float, np.mean(rows, axis=0))
    return Agreement(len(rows), math.exp(min(exact, 700)), math.exp(min(rounded, 700)), max(divergence, 0), same)
