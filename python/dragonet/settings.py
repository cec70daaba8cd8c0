"""Where things are on this machine, and what the backends are told about it."""

import importlib.util
import operator
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from . import _core
from ._core import Error

PathLike = str | os.PathLike[str]

MAX_THREADS = 256
_INSTALLED = Path(_core.__file__).parent
HELPER = str(_INSTALLED / "dragonet-helper")


def get_include() -> str:
    """The folder with dragonet/dragonet.h, for building custom kernels and C programs."""
    return str(_INSTALLED / "include")


def path_text(path: object, role: str) -> str:
    """An absolute path, so that a later change of directory does not move it."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise Error(f"{role} must be a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise Error(f"{role} must be a path, not {text!r}")
    return str(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111 (pathlib's raises for an unknown user)


def packaged_qnn_folder() -> str:
    """Found without importing the package, which would start ONNX Runtime."""
    spec = importlib.util.find_spec("onnxruntime_qnn")
    return next(iter(spec.submodule_search_locations or []), "") if spec else ""


def _thread_count(threads: Any) -> int:
    if threads is None:
        return _core.available_cores()
    if isinstance(threads, bool) or not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
        raise Error(f"threads must be a whole number from 1 to {MAX_THREADS}, not {threads!r}")
    return operator.index(threads)


def backend_settings(
    threads: int | None = None,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
) -> dict[str, Any]:
    if isinstance(kernel_libraries, str | bytes) or not isinstance(kernel_libraries, Iterable | None):
        kernel_libraries = [kernel_libraries]
    return {
        "threads": _thread_count(threads),
        "qnn_path": "" if qnn_path is None else path_text(qnn_path, "qnn_path"),
        "packaged_qnn_path": packaged_qnn_folder(),
        "kernel_libraries": [path_text(path, "a kernel library") for path in kernel_libraries or []],
    }
