"""Converts ONNX's operators to Dragonet's, with one module for each family of operators.

Importing a module registers its converters. ../nodes.py says what a converter takes and returns.
"""

from . import (
    attention,
    creation,
    detection,
    elementwise,
    flow,
    fourier,
    indexing,
    matmuls,
    movement,
    norms,
    quantized,
    recurrent,
    reductions,
    resize,
    windows,
)
from .creation import stored_constant

__all__ = [
    "attention",
    "creation",
    "detection",
    "elementwise",
    "flow",
    "fourier",
    "indexing",
    "matmuls",
    "movement",
    "norms",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "stored_constant",
    "windows",
]
