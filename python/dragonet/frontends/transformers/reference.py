"""Computes the expected results with `transformers` itself, using its own attention and cache."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from ..._core import Error
from .low_rank import Adapter

_MOST_HEAD_ROWS = 32


@dataclasses.dataclass(frozen=True)
class Run:
    """The library's results for some tokens from `position` on. The cache before them has its initial contents."""

    position: int
    tokens: torch.Tensor
    hidden: torch.Tensor  # The head's input, with a row for each token.
    last_logits: torch.Tensor  # The logits of the last tokens, as many as a head may take.
    choice: int = 0  # The adapter, numbered as in `low_rank`.


# Computes logits from some tokens, their position and the library's cache.
Decode = Callable[[torch.Tensor, int, Any], torch.Tensor]


def causal_decode(model: Any) -> Decode:
    def decode(tokens: torch.Tensor, position: int, cache: Any) -> Any:
        positions = position + torch.arange(len(tokens))
        return model(
            tokens[None], position_ids=positions[None], past_key_values=cache, use_cache=True, return_dict=True
        ).logits

    return decode


def run_of(model: Any, decode: Decode, tokens: torch.Tensor, position: int, cache: Any) -> Run:
    seen: list[torch.Tensor] = []

    def keep_hidden(head: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
        seen.append(inputs[0][0])
        return inputs[0][:, -_MOST_HEAD_ROWS:]

    with torch.no_grad(), model.get_output_embeddings().register_forward_pre_hook(keep_hidden):
        logits = decode(tokens, position, cache)
    if not (seen[0].isfinite().all() and (logits < torch.inf).all()):
        raise Error("its logits are NaN or infinite even in transformers, so its weights are damaged; save them again")
    return Run(position, tokens, seen[0], logits[0])


def _early_and_late(
    model: Any, decode: Decode, tokens: torch.Tensor, context: int, centres: Sequence[torch.Tensor]
) -> list[Run]:
    """Runs the tokens at the start of the context and, if the context is longer, at its end.

    Filling a long context would take minutes. A cache of zeros still tests the late positions and every window. An
    8-bit cache stores its keys minus `centres`, so the keys that its zeros stand for are those centres.
    """
    # The config of an encoder-decoder may give the encoder's number of layers.
    config = None if model.config.is_encoder_decoder else model.config
    cache: Any = transformers.DynamicCache(config=config)
    runs = [run_of(model, decode, tokens, 0, cache)]
    filled = {number: layer for number, layer in enumerate(cache.layers) if getattr(layer, "keys", None) is not None}
    zeros = [torch.zeros_like(layer.keys[:, :, :1]) for layer in filled.values()]
    position = context - len(tokens)
    # The library may cache something other than the keys that attention receives.
    if not position or (centres and [item.shape for item in centres] != [item.shape for item in zeros]):
        return runs
    silent = transformers.DynamicCache(config=config)
    for (number, layer), keys in zip(filled.items(), centres or zeros, strict=True):
        values = layer.values.new_zeros(*layer.values.shape[:2], position, layer.values.shape[3])
        silent.update(keys.repeat(1, 1, position, 1), values, number)
    return [*runs, run_of(model, decode, tokens, position, silent)]


def runs_of(
    model: Any,
    decode: Decode,
    adapters: Sequence[Adapter],
    tokens: torch.Tensor,
    context: int,
    centres: Sequence[torch.Tensor],
) -> list[Run]:
    """Returns the runs of the base alone, and then those of each adapter, which `peft` computes."""
    runs = _early_and_late(model, decode, tokens, context, centres)
    for choice, adapter in enumerate(adapters, 1):
        with adapter.applied(model):
            adapted = _early_and_late(model, decode, tokens, context, centres)
        runs += [dataclasses.replace(run, choice=choice) for run in adapted]
    return runs


def sees_later_tokens(model: Any) -> bool:
    """Whether a token's logits depend on the next one. A model that cannot even run does not count."""
    with contextlib.suppress(Exception), torch.no_grad():
        first, second = (model(torch.tensor([[5, 6, last]]), use_cache=False).logits[0, :2] for last in (7, 8))
        return bool((first - second).norm() > 1e-4 * first.norm())
    return False
