"""Converts PyTorch's operators to Dragonet's, with one module for each family of operators.

Importing a module registers its converters. registry.py shows how to write one.
"""

from . import (
    complex_numbers,
    creation,
    detection,
    elementwise,
    fourier,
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
    "complex_numbers",
    "creation",
    "detection",
    "elementwise",
    "find_converter",
    "fourier",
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
