"""PyTorch operators for a model with a key-value cache or with experts, which Dragonet does not decompose.

    y = dragonet.ops.cached_attention(q, k, v, self.keys, self.values, position)
    dragonet.ops.update_cache(self.keys, k, position)
    dragonet.ops.update_cache(self.values, v, position)

A cache is a buffer of [batch, key heads, most tokens, size], whose first `position` tokens are filled. `position` is an
int64 tensor of one element. The cache may be in fp16 in a model of any precision; or in int8, with a float32 buffer
of [batch, key heads, most tokens, 1] that holds each row's scale.

With `ring=True` in all three calls, a cache keeps only its last tokens, which is enough for a sliding window.
"""

import torch

from ._core import Error


@torch.library.custom_op("dragonet::cached_attention", mutates_args=())
def _cached_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    position: torch.Tensor,
    scale: float,
    window: int,
    scales: list[torch.Tensor],
    softcap: float = 0.0,
    ring: bool = False,
) -> torch.Tensor:
    slots = keys.shape[2]
    past = min(max(int(position), 0), 2 * slots if ring else slots)
    if scales:
        keys, values = keys * scales[0], values * scales[1]
    kept = torch.arange(max(past - slots, 0), past) % max(slots, 1)
    keys, values = torch.cat([keys[:, :, kept].to(k.dtype), k], 2), torch.cat([values[:, :, kept].to(v.dtype), v], 2)
    behind = torch.arange(len(kept), keys.shape[2])[:, None] - torch.arange(keys.shape[2])
    seen = (behind >= 0) & (behind < (window or keys.shape[2]))
    if softcap:
        exact = torch.promote_types(q.dtype, torch.float32)
        keys, values = (x.to(exact).repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (keys, values))
        scores = softcap * torch.tanh(q.to(exact) @ keys.mT * (scale / softcap))
        return (scores.masked_fill(~seen, -torch.inf).softmax(3) @ values).to(q.dtype)
    return torch.nn.functional.scaled_dot_product_attention(
        q, keys, values, seen, scale=scale, enable_gqa=True
    ).contiguous()


@torch.library.custom_op("dragonet::cache_update", mutates_args=())
def _cache_update(cache: torch.Tensor, rows: torch.Tensor, position: torch.Tensor, ring: bool = False) -> torch.Tensor:
    slots = int(position) + torch.arange(rows.shape[2])
    return cache.index_copy(2, slots % cache.shape[2] if ring and int(position) >= 0 else slots, rows)


@_cached_attention.register_fake
@_cache_update.register_fake
def _like_the_first(first: torch.Tensor, *others: object) -> torch.Tensor:
    return first.new_empty(first.shape)


@torch.library.custom_op("dragonet::routed_linear", mutates_args=())
def _routed_linear(
    x: torch.Tensor, weight: torch.Tensor, choices: torch.Tensor, bias: torch.Tensor | None
) -> torch.Tensor:
    result = x.new_empty(x.shape[0], weight.shape[1])
    for expert in choices.unique().tolist():
        if not 0 <= expert < len(weight):
            raise Error(f"the choice {expert} is out of range for {len(weight)} experts")
        rows = choices == expert
        result[rows] = torch.nn.functional.linear(x[rows], weight[expert], None if bias is None else bias[expert])
    return result


@_routed_linear.register_fake
def _routed_rows(x: torch.Tensor, weight: torch.Tensor, *others: object) -> torch.Tensor:
    return x.new_empty(x.shape[0], weight.shape[1])


def _expect_scales(cache: torch.Tensor, scales: torch.Tensor | None) -> None:
    if (cache.dtype == torch.int8) != (scales is not None):
        raise Error("an int8 cache needs its rows' scales, and a cache of floats takes none")


def cached_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    position: torch.Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    softcap: float | None = None,
    ring: bool = False,
    key_scales: torch.Tensor | None = None,
    value_scales: torch.Tensor | None = None,
) -> torch.Tensor:
    """Returns causal attention for new tokens, over the cached tokens and themselves. The caches are not changed.

    Args:
        q, k, v: The new tokens', each [batch, heads, tokens, size]. Several query heads may share a key head.
        keys, values: The caches, which hold `position` tokens.
        scale: Multiplies the scores; by default 1 / sqrt(size).
        window: A token attends to at most this many tokens, including itself.
        softcap: A score becomes `softcap * tanh(score / softcap)`.
        ring: The token at position j is in slot j % slots of the caches, so `position` has no limit. This needs a
            `window` of at most slots + 1.
        key_scales, value_scales: The scales of int8 caches.
    """
    _expect_scales(keys, key_scales)
    _expect_scales(values, value_scales)
    scales = [given for given in (key_scales, value_scales) if given is not None]
    if not 0 <= (softcap or 0) < torch.inf:
        raise Error(f"a softcap must be positive and finite, not {softcap}")
    if ring:
        slots = keys.shape[2]
        if not 0 < (window or 0) <= slots + 1:
            raise Error(f"a ring of {slots} rows needs a window from 1 to {slots + 1}, not {window}")
        # The operator takes only positions below 2 * slots, so a later one is reduced to one with the same slot.
        position = torch.minimum(position, slots + position % slots)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    result: torch.Tensor = _cached_attention(
        q, k, v, keys, values, position, scale, window or 0, scales, softcap or 0.0, ring
    )
    return result


def update_cache(
    cache: torch.Tensor,
    rows: torch.Tensor,
    position: torch.Tensor,
    scales: torch.Tensor | None = None,
    *,
    ring: bool = False,
) -> None:
    """Writes `rows` into `cache` from `position` on. For an int8 cache, it quantizes them and updates `scales` too.

    If the model reads the cache only before this call, the compiled program updates it in place, with no copy. With
    `ring`, writing wraps around from the last slot to the first, so any position fits.
    """
    _expect_scales(cache, scales)
    if ring and rows.shape[2] > cache.shape[2]:
        raise Error(f"a ring of {cache.shape[2]} rows has no room for {rows.shape[2]} at once")
    if scales is not None:
        row_scales = (rows.float().abs().amax(3, keepdim=True) / 127).clamp(min=1e-30)
        scales.copy_(_cache_update(scales, row_scales, position, ring))
        rows = (rows / row_scales).round().clamp(-127, 127)
    cache.copy_(_cache_update(cache, rows.to(cache.dtype), position, ring))


def routed_linear(
    x: torch.Tensor, weight: torch.Tensor, choices: torch.Tensor, bias: torch.Tensor | None = None
) -> torch.Tensor:
    """Row n of the result is `weight[choices[n]] @ x[n] + bias[choices[n]]`. Only the chosen experts are computed.

    `x` is [rows, inputs], `weight` [experts, outputs, inputs], `choices` [rows] integers and `bias` [experts, outputs].
    """
    if x.ndim != 2 or weight.ndim != 3 or weight.shape[2] != x.shape[1]:
        raise Error(
            "x must be [rows, inputs] and the weight [experts, outputs, inputs], "
            f"not {list(x.shape)} and {list(weight.shape)}"
        )
    if choices.shape != x.shape[:1] or choices.dtype not in (torch.int32, torch.int64):
        raise Error(
            f"the choices must be an int32 or int64 for each row of x, not {choices.dtype} {list(choices.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:2]:
        raise Error(f"the bias must be {list(weight.shape[:2])}, not {list(bias.shape)}")
    result: torch.Tensor = _routed_linear(x, weight, choices, bias)
    return result
