"""Chunks: how many tokens a decoder's graphs take at once, and at which positions they are checked."""

from collections.abc import Sequence

from .caches import LEAST_PAGE, Layout

# The chunk lengths, longest first. The NPU compiles a whole graph for each, and works on 32 rows at a time. The last
# length but one also verifies draft tokens.
LENGTHS = {"cpu": (64, 8, 1), "accelerators": (32, 16, 1)}
# With attention in integers, an NPU processes a prompt fastest in chunks of this many tokens.
PAGED_LENGTH = 128


def default_lengths(audiences: Sequence[str], context: int, has_encoder: bool) -> dict[str, list[int]]:
    """Returns each audience's chunk lengths. Where an encoder takes the prompt, the decoder needs no long chunks."""
    first = 1 if has_encoder else 0
    return {name: [length for length in LENGTHS[name][first:] if length <= context] for name in audiences}


def checked_positions(length: int, context: int, layout: Layout) -> list[int]:
    """Returns the positions after 0 at which a chunk is checked, so that it reads the cache.

    A paged cache has a graph for each context size, each with twice the pages of the one before, and all are reached.
    """
    last = context - length
    positions = [min(length, last)] * (last > 0)
    if layout != "rows" and context > LEAST_PAGE:
        positions += [2**power for power in range(LEAST_PAGE.bit_length(), last.bit_length())] + [last]
    return positions
