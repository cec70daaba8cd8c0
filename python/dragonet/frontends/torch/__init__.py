"""Converts PyTorch's exported graph to Dragonet's.

This package imports torch, so the code that only loads a program must never import it.
"""

from .calibration import store_calibration
from .export import export_methods
from .model import Job, build_model

__all__ = ["Job", "build_model", "export_methods", "store_calibration"]
