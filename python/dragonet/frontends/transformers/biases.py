"""Relative position biases: terms of attention's scores that depend only on the distance between two tokens, as in T5.

Each bias becomes a table indexed by distance. PyTorch computes the table, because its buckets come from rounding a
logarithm, and so are sensitive to the last bit.
"""

from collections.abc import Callable

import torch

from ..._core import Error
from ..torch.builder import Value


def _distances(queries: int, keys: int) -> torch.Tensor:
    return torch.arange(queries)[:, None] - torch.arange(keys)


def within_encoder(bias: Value) -> Value:
    """Rewrites a constant bias of [1, heads, tokens, tokens] as a table lookup, whose size is linear in the tokens."""
    whole, g, length = bias.constant, bias.g, bias.hints[-1]
    if whole is None or whole.shape[0::2] != (1, length):
        return bias
    table = torch.cat([whole[0, :, 0, 1:].flip(1), whole[0, :, :, 0]], 1)
    if not table[:, _distances(length, length) + length - 1].equal(whole[0]):
        return bias
    distances = (g.iota(length) + (length - 1)).unsqueeze(1) - g.iota(length)
    return g.constant(table).take(1, distances).unsqueeze(0)


def tabulate(bias_at: Callable[[int], torch.Tensor], size: int) -> torch.Tensor:
    """Returns the bias by distance, as [heads, size]. `bias_at(position)` gives a chunk's bias over all keys so far."""
    chunks = [bias_at(0)[0]]
    length = chunks[0].shape[1]
    chunks += [bias_at(position)[0] for position in range(length, size, length)]
    whole = torch.cat(chunks, 1)
    table, distances = whole[:, :, 0], _distances(*whole.shape[1:])
    if not (table[:, distances] == whole)[:, distances >= 0].all():
        raise Error("its attention bias depends on more than the distance between two tokens")
    return table[:, :size]


def over_cache(table: torch.Tensor, position: Value, length: int, slots: int) -> Value:
    """Returns the bias for `cached_attention`: of `length` new tokens over the cache's slots, then over themselves."""
    g = position.g
    distances = g.concat([g.constant(_distances(length, slots)) + position, g.constant(_distances(length, length))], 1)
    return g.constant(table).take(1, distances.apply("maximum", 0).apply("minimum", table.shape[1] - 1)).unsqueeze(0)
