"""Compares a program with PyTorch, layer by layer."""

from .layer import Layer
from .measure import compare
from .result import Comparison

__all__ = ["Comparison", "Layer", "compare"]
