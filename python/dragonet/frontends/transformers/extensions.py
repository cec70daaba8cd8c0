"""Dragonet's attention, masks, cache and experts, given to `transformers` through that library's extension points."""

import contextvars
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch._subclasses.fake_tensor import is_fake
from torch.utils import _python_dispatch
from transformers import masking_utils
from transformers.integrations.moe import ExpertsInterface

from ..._core import Error
from . import markers
from .weights import LazyWeight

IMPLEMENTATION = "dragonet"
NOT_CAUSAL = "its tokens attend to later ones, so it is not a causal decoder; use dragonet.compile"


class OwnAttentionError(Exception):
    """The model's attention has a feature that Dragonet's lacks, so the model's own code for it must be traced."""


@dataclasses.dataclass
class Tracing:
    """The state that the extensions share with the trace that is being recorded."""

    context: int
    slots: int
    weights: list[LazyWeight]  # All the traces of a model share this list, and so the weights' numbers.
    has_own_attention: bool  # The model's own attention code is traced, over the whole cache.
    # The cache reports that it is empty, because the model needs its length as a Python number.
    hides_position: bool
    has_encoder: bool = False
    in_encoder: bool = False  # An encoder of text, sound or photos is running.
    # The keys that were projected from an encoder's result.
    source_keys: list[torch.Tensor] = dataclasses.field(default_factory=list)
    # The modules that are running, outermost first.
    modules: list[str] = dataclasses.field(default_factory=lambda: [""])
    caches: list[tuple[torch.Tensor, torch.Tensor, str]] = dataclasses.field(default_factory=list)
    recurrent_modules: set[str] = dataclasses.field(default_factory=set)

    def number(self, weight: LazyWeight) -> int:
        if not any(weight is other for other in self.weights):
            self.weights.append(weight)
        return next(i for i, other in enumerate(self.weights) if weight is other)

    def cache_of(self, keys: torch.Tensor, values: torch.Tensor) -> str:
        """Returns the name of the cache for these keys and values. Layers that get the same tensors share a cache."""
        for own_keys, own_values, name in self.caches:
            if own_keys is keys and own_values is values:
                return name
        earlier = sum(name.partition("#")[0] == self.modules[-1] for *_, name in self.caches)
        self.caches.append((keys, values, self.modules[-1] + (f"#{earlier}" if earlier else "")))
        return self.caches[-1][2]


TRACING: contextvars.ContextVar[Tracing] = contextvars.ContextVar("tracing")


def _window_of(sees: Callable[..., torch.Tensor], context: int) -> int:
    """Returns the sliding window of a mask function, in tokens, or 0 if each token attends to all earlier ones."""
    with _python_dispatch._disable_current_modes():
        queries = torch.linspace(0, context - 1, min(context, 67)).long()[:, None]
        keys, zero = torch.arange(context)[None], torch.tensor(0)
        seen = sees(zero, zero, queries, keys).expand(len(queries), context)
        if is_fake(seen):
            raise OwnAttentionError
        if (seen & (keys > queries)).any():
            raise Error(NOT_CAUSAL)
        window = int(seen[-1].sum())
        if not seen.equal((keys <= queries) & (keys > queries - window)):
            raise OwnAttentionError
    return window if window < context else 0


def _sees_everything(sees: Callable[..., torch.Tensor], length: int) -> bool:
    with _python_dispatch._disable_current_modes():
        places, zero = torch.arange(length), torch.tensor(0)
        seen = sees(zero, zero, places[:, None], places[None])
        return not is_fake(seen) and bool(seen.all())


def _encoder_mask(q_length: int, mask_function: Callable[..., torch.Tensor], **others: Any) -> torch.Tensor | None:
    """Returns the additive mask of an encoder. A mask that only hides padding has a single row."""
    if not _sees_everything(mask_function, q_length):
        return masking_utils.eager_mask(q_length=q_length, mask_function=mask_function, **others)
    kept = others.get("attention_mask")
    if kept is None or (not is_fake(kept) and kept.all()):
        return None
    return torch.where(kept, 0.0, -torch.inf)[:, None, None]


def _mask(q_length: int, mask_function: Callable[..., torch.Tensor], **others: Any) -> torch.Tensor | None:
    """A decoder's mask is a dummy, whose last size carries the window to the layers that the model passes it to."""
    tracing = TRACING.get()
    if tracing.in_encoder:
        return _encoder_mask(q_length, mask_function, **others)
    if tracing.has_encoder and _sees_everything(mask_function, tracing.context):
        return None
    return torch.empty(1, 1, q_length, _window_of(mask_function, tracing.context))


def _encoder_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, scale: float, softcap: float, *added: torch.Tensor | None
) -> torch.Tensor:
    """`added` are the mask and the bias."""
    if not softcap:
        result: torch.Tensor = markers.attend_within(q, k, v, scale, *added)
        return result
    k, v = (rows.repeat_interleave(q.shape[1] // k.shape[1], 1) for rows in (k, v))
    scores = softcap * (q @ k.mT * (scale / softcap)).tanh()
    return sum((item for item in added if item is not None), scores).softmax(3) @ v


def _attention(
    module: torch.nn.Module,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: torch.Tensor | None,
    scaling: float | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[torch.Tensor, None]:
    tracing, size, value_size = TRACING.get(), key.shape[3], value.shape[3]
    scale, softcap = size**-0.5 if scaling is None else scaling, softcap or 0.0
    bias = others.pop("position_bias", None) if tracing.has_encoder else None
    # Any further float tensor changes the scores, as attention sinks do.
    if any(isinstance(item, torch.Tensor) and item.is_floating_point() for item in others.values()):
        raise OwnAttentionError
    if tracing.in_encoder:
        result = _encoder_attention(query, key, value, scale, softcap, attention_mask, bias)
        return result.transpose(1, 2).contiguous(), None
    if value_size > size:
        raise OwnAttentionError
    cache = tracing.cache_of(key, value)
    if value_size < size:
        value = torch.nn.functional.pad(value, (0, size - value_size))
    if any(key is item for item in tracing.source_keys):
        result = markers.attend_across(query, key, value, cache, scale, softcap, bias)
    elif attention_mask is None or (bias is not None and (softcap or attention_mask.shape[3])):
        raise OwnAttentionError
    elif bias is not None:
        result = markers.attend_with_bias(query, key, value, cache, scale, bias)
    else:
        result = markers.attend(query, key, value, cache, scale, attention_mask.shape[3], softcap)
    return result[..., :value_size].transpose(1, 2).contiguous(), None


def _experts(module: Any, x: torch.Tensor, choices: torch.Tensor, shares: torch.Tensor) -> torch.Tensor:
    def project(rows: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = getattr(module, name), getattr(module, f"{name}_bias") if module.has_bias else None
        width = weight.shape[2 if module.is_transposed else 1]
        number = TRACING.get().number(weight)
        bias = bias.read() if isinstance(bias, LazyWeight) else bias
        result: torch.Tensor = markers.routed_linear(rows, width, number, module.is_transposed, bias, choices.flatten())
        return result

    rows = x[:, None].expand(*choices.shape, -1).flatten(0, 1)
    if module.has_gate:
        rows = module._apply_gate(project(rows, "gate_up_proj"))
    else:
        rows = module.act_fn(project(rows, "up_proj"))
    rows = project(rows, "down_proj")
    if module.has_post_expert_norm:
        rows = module._apply_post_expert_norm(rows, choices.flatten())
    return (rows.view(*choices.shape, -1) * shares[..., None]).sum(1)


class Cache(transformers.DynamicCache):
    """Passes keys and values through, since Dragonet's attention caches them itself.

    If the model's own attention is traced, it returns the whole cache instead. Recurrent states stay in the library's
    cache layers, which update them in place.
    """

    def __init__(self, config: Any, position: torch.Tensor) -> None:
        super().__init__(config=config)
        self._position = position
        if any(hasattr(layer, "update_compressed_states") for layer in self.layers):
            raise Error("its attention chooses among compressed keys, which Dragonet's cache does not keep")

    def update(self, keys: torch.Tensor, values: torch.Tensor, *others: Any, **more: Any) -> Any:  # type: ignore[override]
        tracing = TRACING.get()
        if not tracing.has_own_attention:
            return keys, values
        name = tracing.cache_of(keys, values)
        return (
            markers.extend(keys, tracing.slots, f"{name}.keys"),
            markers.extend(values, tracing.slots, f"{name}.values"),
        )

    def get_seq_length(self, layer_idx: int = 0) -> Any:
        return 0 if TRACING.get().hides_position else self._position

    def get_query_offset(self, layer_idx: int = 0) -> Any:
        return self._position

    def get_mask_sizes(self, query_length: int, layer_idx: int) -> tuple[int, int]:
        return TRACING.get().slots, 0

    def update_recurrent_state(self, *args: Any, **kwargs: Any) -> torch.Tensor:
        tracing = TRACING.get()
        tracing.recurrent_modules.add(tracing.modules[-1])
        return super().update_recurrent_state(*args, **kwargs)


class SourceCache(transformers.DynamicCache):
    """Records the keys that a decoder projects from its encoder's result, which identify cross-attention."""

    def update(self, keys: torch.Tensor, values: torch.Tensor, *others: Any, **more: Any) -> Any:  # type: ignore[override]
        TRACING.get().source_keys.append(keys)
        return keys, values


transformers.AttentionInterface.register(IMPLEMENTATION, _attention)
transformers.AttentionMaskInterface.register(IMPLEMENTATION, _mask)
ExpertsInterface.register(IMPLEMENTATION, _experts)
