"""From PyTorch's exported graph to Dragonet's. It imports torch, so loading a program never imports it."""

from .calibration import store_calibration
from .export import export_methods
from .model import Job, build_model

__all__ = ["Job", "build_model", "export_methods", "store_calibration"]
