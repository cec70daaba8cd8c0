"""PyTorch's operators in terms of Dragonet's, one family to a module. Importing a module registers its converters."""

from . import (
    creation,
    detection,
    elementwise,
    images,
    indexing,
    layers,
    movement,
    numbers,
    precompiled,
    quantized,
    recurrent,
    reductions,
)
from .registry import CONVERTERS, call_converter, find_converter

__all__ = [
    "CONVERTERS",
    "call_converter",
    "creation",
    "detection",
    "elementwise",
    "find_converter",
    "images",
    "indexing",
    "layers",
    "movement",
    "numbers",
    "precompiled",
    "quantized",
    "recurrent",
    "reductions",
]
