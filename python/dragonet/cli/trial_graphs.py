"""The small graphs that `doctor --device` compares with the CPU. They cover the operators of most models."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

_CALIBRATION_INPUTS = 8


class _Graph(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor], *layers: nn.Module) -> None:
        super().__init__()
        self.function, self.layers = function, nn.ModuleList(layers)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x, *self.layers)


def _attention(x: torch.Tensor, project: nn.Module) -> torch.Tensor:
    return F.scaled_dot_product_attention(*project(x).chunk(3, -1))


def _graphs() -> dict[str, tuple[nn.Module, tuple[int, ...]]]:
    image, rows = (1, 32, 16, 16), (1, 2, 16, 64)
    return {
        "arithmetic": (_Graph(lambda x: x * x.sigmoid() + 1), rows),
        "convolution": (nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.ReLU(), nn.Conv2d(32, 16, 1)), image),
        "depthwise": (nn.Conv2d(32, 32, 3, stride=2, padding=1, groups=32), image),
        "pooling": (_Graph(lambda x: F.interpolate(F.max_pool2d(x, 2), scale_factor=2, mode="bilinear")), image),
        "linear": (nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 32)), rows),
        "attention": (_Graph(_attention, nn.Linear(64, 96)), rows),
    }


def make_methods() -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the methods and their calibration for `compile`. The runner's test inputs are the same kind of noise."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        graphs = _graphs()
        calls = {
            name: [(torch.randn(shape),) for _ in range(_CALIBRATION_INPUTS)] for name, (_, shape) in graphs.items()
        }
    return {name: (module.eval(), calls[name][0]) for name, (module, _) in graphs.items()}, calls
