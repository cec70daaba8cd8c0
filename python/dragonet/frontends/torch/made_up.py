"""Makes up example inputs for a file that comes without any."""

import math
from collections.abc import Sequence

import torch

_Types = Sequence[tuple[torch.dtype, Sequence[int]]]
_MOST_BYTES = 1 << 32


def is_too_large(types: _Types) -> bool:
    """Whether tensors of these dtypes and shapes would take over 4 GB together."""
    return sum(math.prod(shape) * dtype.itemsize for dtype, shape in types) > _MOST_BYTES


def made_up_tensors(types: _Types, integer: int) -> list[torch.Tensor]:
    """Returns seeded noise for floats, and fills other tensors with `integer`.

    Callers try 1 first, since a 0 would mask everything out or cause a division by zero.
    """
    generator = torch.Generator().manual_seed(0)
    return [
        torch.randn(shape, generator=generator).to(dtype)
        if dtype.is_floating_point
        else torch.full(shape, integer, dtype=dtype)
        for dtype, shape in types
    ]
