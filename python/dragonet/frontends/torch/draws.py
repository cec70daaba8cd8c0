"""Reproduces the fixed random numbers of the compiler's trial runs, so that PyTorch can compute the expected result."""

import math
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.node import Node


def is_random(target: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(target, "tags", ())


def stream_of(node: Node, which: int) -> int:
    """Returns the number of a node's random stream. `which` is 0 or 1, since a node uses at most two streams."""
    return zlib.crc32(node.name.encode()) % 2**23 * 2 + which


def _uniform(node: Node, shape: Sequence[int], which: int = 0) -> torch.Tensor:
    """Matches Random::draw_fixed in src/ops/creation.cpp."""
    bits = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) + np.uint64(stream_of(node, which) << 40)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return torch.from_numpy((bits >> np.uint64(11)) * 2.0**-53).reshape(tuple(shape))


def _rand(node: Node, shape: Sequence[int]) -> torch.Tensor:
    steps = 2 / torch.finfo(node.meta["val"].dtype).eps
    return (_uniform(node, shape) * steps).floor() / steps


def _randn(node: Node, shape: Sequence[int]) -> torch.Tensor:
    return (-2 * (1 - _uniform(node, shape)).log()).sqrt() * (_uniform(node, shape, 1) * math.tau).cos()


def _randint(node: Node, *args: Any) -> torch.Tensor:
    low, (high, shape) = args[0] if len(args) == 3 else 0, args[-2:]
    numbers: torch.Tensor = (_uniform(node, shape) * (high - low)).floor().long() + low
    return numbers


def _dropout(node: Node, x: torch.Tensor, probability: float, train: bool | None) -> tuple[torch.Tensor, torch.Tensor]:
    probability = 0 if train is False else probability
    kept = _uniform(node, x.shape) >= probability
    return x * kept * (0 if probability == 1 else 1 / (1 - probability)), kept


# Each converter that draws random numbers has an entry here.
_DRAWS: dict[str, Callable[..., Any]] = {
    "aten::rand": _rand,
    "aten::rand_like": lambda node, x: _rand(node, x.shape),
    "aten::randn": _randn,
    "aten::randn_like": lambda node, x: _randn(node, x.shape),
    "aten::randint": _randint,
    "aten::bernoulli": lambda node, x, probability=None: (
        _uniform(node, x.shape) < (x.double() if probability is None else probability)
    ),
    "aten::randperm": lambda node, length: _uniform(node, [length]).argsort(),
    "aten::native_dropout": _dropout,
}


def has_fixed_draws(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.name in _DRAWS


def draw_fixed(node: Node, args: Sequence[Any]) -> Any:
    assert isinstance(node.target, torch._ops.OpOverload)
    result = _DRAWS[node.target._schema.name](node, *args)
    return result.to(node.meta["val"].dtype) if isinstance(result, torch.Tensor) else result
