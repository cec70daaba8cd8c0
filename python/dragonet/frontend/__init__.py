"""From PyTorch's exported graph to Dragonet's. This is the only part of the package that imports torch."""

from .calibration import store_calibration
from .export import export_methods
from .model import Job, build_model

__all__ = ["Job", "build_model", "export_methods", "store_calibration"]
