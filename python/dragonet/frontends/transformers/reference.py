"""What `transformers` itself computes, with its own attention and cache, for a compile to be held against."""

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
    """Some tokens from a position on. Any before it have left the cache as it starts."""

    position: int
    tokens: torch.Tensor
    hidden: torch.Tensor  # What the head reads, in a row for each token.
    last_logits: torch.Tensor  # Of as many of the last tokens as a head may take.
    choice: int = 0  # Of an adapter, as `low_rank` counts them.


# From some tokens, their position and the library's cache to their logits.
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
    """The tokens at the context's start, and if it is longer, at its end.

    Filling a long context would take minutes. Zeros in its place still try the late positions and every window.
    Caches that hold their keys less some `centres` take zeros for those.
    """
    # The config of a model with an encoder may count that one's layers.
    config = None if model.config.is_encoder_decoder else model.config
    cache: Any = transformers.DynamicCache(config=config)
    runs = [run_of(model, decode, tokens, 0, cache)]
    filled = {number: layer for number, layer in enumerate(cache.layers) if getattr(layer, "keys", None) is not None}
    zeros = [torch.zeros_like(layer.keys[:, :, :1]) for layer in filled.values()]
    position = context - len(tokens)
    # The library may keep something other than the keys that attention is given.
    if not position or (centres and [own.shape for own in centres] != [own.shape for own in zeros]):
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
    """Those of the base alone, and then of each adapter, which `peft` computes."""
    runs = _early_and_late(model, decode, tokens, context, centres)
    for choice, adapter in enumerate(adapters, 1):
        with adapter.applied(model):
            own = _early_and_late(model, decode, tokens, context, centres)
        runs += [dataclasses.replace(run, choice=choice) for run in own]
    return runs


def sees_later_tokens(model: Any) -> bool:
    """Whether a token's logits depend on the next one. A model that cannot even run does not count."""
    with contextlib.suppress(Exception), torch.no_grad():
        first, second = (model(torch.tensor([[5, 6, last]]), use_cache=False).logits[0, :2] for last in (7, 8))
        return bool((first - second).norm() > 1e-4 * first.norm())
    return False
