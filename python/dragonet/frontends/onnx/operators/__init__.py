"""ONNX's operators in terms of Dragonet's, one family to a module. Importing a module registers its converters."""

from . import (
    attention,
    creation,
    detection,
    elementwise,
    flow,
    fourier,
    indexing,
    movement,
    norms,
    products,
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
    "movement",
    "norms",
    "products",
    "quantized",
    "recurrent",
    "reductions",
    "resize",
    "stored_constant",
    "windows",
]
