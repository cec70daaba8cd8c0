"""Measures a language model's speed, and its agreement with a reference."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from ... import _core
from ..._core import Error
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


def _speed_after_encoder(model: LanguageModel, prompt: list[int], new_tokens: int) -> Speed:
    """A longer prompt would run the encoder again, so here the reply is the model's own, and may not stop."""
    own, never = native_of(model.conversation()), _core.Cancellation()
    times = [time.perf_counter()]
    own.start(prompt, {"temperature": 0.0, "speculate": "off", "min_new_tokens": 2**62, "max_new_tokens": 2**62})
    for _ in range(new_tokens + 1):
        own.next(never)
        times.append(time.perf_counter())
    first = times[1] - times[0]
    return Speed(first, len(prompt) / first, new_tokens / (times[-1] - times[1]))


def logits_of(model: LanguageModel) -> Logits:
    """Returns a function from tokens to logits.

    With an encoder, the logits are those of a reply that repeats its prompt.
    """
    if not (start := model.start_tokens):
        return model.logits
    return lambda ids: model.logits([*start, *ids], source=ids or start)[len(start) :]


def speed(model: LanguageModel, prompt_tokens: int, new_tokens: int) -> Speed:
    """One greedy reply, from an empty cache. Its tokens are replaced with made-up ones, so that none stops it."""
    if prompt_tokens + new_tokens >= model.context:
        raise Error(f"{prompt_tokens} and {new_tokens} tokens do not fit a context of {model.context}; ask for fewer")
    ids = np.random.default_rng(0).integers(model.vocabulary, size=prompt_tokens + new_tokens).tolist()
    if model.start_tokens:
        return _speed_after_encoder(model, ids[:prompt_tokens], new_tokens)
    model.logits([])
    never = _core.Cancellation()
    times = [time.perf_counter()]
    for length in range(prompt_tokens, len(ids) + 1):
        native_of(model).start(ids[:length], {"temperature": 0.0, "max_new_tokens": 1})
        native_of(model).next(never)
        times.append(time.perf_counter())
    first = times[1] - times[0]
    return Speed(first, prompt_tokens / first, new_tokens / (times[-1] - times[1]))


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
