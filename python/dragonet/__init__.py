"""Compiles PyTorch models for a Snapdragon's NPU, GPU and CPU, and runs the result.

    program = dragonet.compile(model, (x,), target="SM8650")
    program.save("model.dgn")
    y = dragonet.load("model.dgn")(x)

Only compiling, `compare` and `ops` import torch.
"""

import importlib
from typing import Any

from . import embedding, llm, speech
from ._core import Error
from ._core import version as __version__
from .cautions import AccuracyWarning, CompileWarning, FallbackWarning
from .compiler.api import compile
from .compiler.comparing import Comparison, compare
from .runtime.description import Placement
from .runtime.loading import load
from .runtime.profiling import Profile
from .runtime.program import Method, Program, Session
from .settings import OpPackage, get_include, get_prefix

__all__ = [
    "AccuracyWarning",
    "Comparison",
    "CompileWarning",
    "Error",
    "FallbackWarning",
    "Method",
    "OpPackage",
    "Placement",
    "Profile",
    "Program",
    "Session",
    "__version__",
    "compare",
    "compile",
    "embedding",
    "get_include",
    "get_prefix",
    "llm",
    "load",
    "speech",
]


def __getattr__(name: str) -> Any:
    """Imports `ops` on first use, because it imports torch."""
    if name != "ops":
        raise AttributeError(f"module 'dragonet' has no attribute {name!r}")
    return importlib.import_module(".ops", __name__)
