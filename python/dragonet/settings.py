"""The paths of the installed package, checks of common arguments, and the settings that the backends start with."""

import dataclasses
import importlib.util
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from . import _core
from ._core import Error

PathLike = str | os.PathLike[str]

INSTALLED = Path(_core.__file__).parent
HELPER = str(INSTALLED / "dragonet-helper")


def get_include() -> str:
    """Returns the folder that holds dragonet/dragonet.h, for building custom kernels and C programs."""
    return str(INSTALLED / "include")


def get_prefix() -> str:
    """Returns the C package's prefix, for CMAKE_PREFIX_PATH. Its lib/pkgconfig is for PKG_CONFIG_PATH."""
    return str(INSTALLED)


def path_text(path: object, role: str) -> str:
    """Returns `path` as an absolute path, which a later chdir cannot affect. `role` names the argument in errors."""
    if not isinstance(path, str | bytes | os.PathLike):
        raise Error(f"{role} must be a path, not {type(path).__name__}")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise Error(f"{role} must be a path, not {text!r}")
    return str(Path(os.path.expanduser(text)).absolute())  # noqa: PTH111 (pathlib's raises for an unknown user)


def existing_file(given: object, role: str) -> Path:
    path = Path(path_text(given, role))
    if not path.is_file():
        raise Error(f"cannot read {given}: " + ("it is a folder" if path.is_dir() else "there is no such file"))
    return path


@dataclasses.dataclass(frozen=True)
class OpPackage:
    """A library of operators for QNN, built with Qualcomm's SDK.

    Args:
        path: The shared library. A bare file name is left for the dynamic loader to find.
        provider: The name of the library's interface provider function.
        processor: What its code runs on: "CPU", "HTP" or "GPU". By default the NPU's library decides.
        name: The package's name as the library declares it. Only compiling needs this and `operators`.
        operators: Maps each custom operator to its type in the package. If its last arguments are parameters and not
            inputs, their names follow the type: {"mylib::shrink": ("Shrink", "lambd")}.
    """

    path: PathLike
    provider: str
    processor: str = ""
    name: str = ""
    operators: Mapping[str, str | Sequence[str]] = dataclasses.field(default_factory=dict)


def _package_settings(package: object) -> dict[str, Any]:
    if not isinstance(package, OpPackage):
        raise Error(f"op_packages must be a list of dragonet.OpPackage, and has a {type(package).__name__}")
    if package.processor not in ("", "CPU", "HTP", "GPU"):
        raise Error(f"an op package's processor must be 'CPU', 'HTP' or 'GPU', not {package.processor!r}")
    if not isinstance(package.operators, Mapping) or not all(
        isinstance(names, Sequence) and names for names in package.operators.values()
    ):
        raise Error("an op package's operators must be a dict such as {'mylib::shrink': 'Shrink'}")
    if package.operators and not package.name:
        raise Error(f"the op package {package.path} needs a name; pass the package name that its library declares")
    typed = {op: [names] if isinstance(names, str) else list(names) for op, names in package.operators.items()}
    # A bare file name is left for the loader to find. A library that runs on the NPU itself must be named that way.
    is_bare = isinstance(package.path, str) and "/" not in package.path and not Path(package.path).exists()
    return {
        "path": package.path if is_bare else path_text(package.path, "an op package's path"),
        "provider": package.provider,
        "processor": package.processor,
        "name": package.name,
        "operators": [{"name": op, "type": names[0], "parameters": names[1:]} for op, names in typed.items()],
    }


def expect_flags(**flags: object) -> None:
    for name, flag in flags.items():
        if not isinstance(flag, bool):
            raise Error(f"{name} must be True or False, not {flag!r}")


def packaged_qnn_folder() -> str:
    """Finds the onnxruntime-qnn package without importing it, which would start ONNX Runtime."""
    spec = importlib.util.find_spec("onnxruntime_qnn")
    return next(iter(spec.submodule_search_locations or []), "") if spec else ""


def whole_number(given: Any, name: str, most: int | None = None) -> int:
    if isinstance(given, bool) or not hasattr(given, "__index__") or not 1 <= given <= (most or 2**63 - 1):
        raise Error(f"{name} must be a whole number {f'from 1 to {most}' if most else 'above 0'}, not {given!r}")
    return operator.index(given)


def backend_settings(
    threads: int | None = None,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
    op_packages: OpPackage | Iterable[OpPackage] | None = None,
) -> dict[str, Any]:
    packages = op_packages if isinstance(op_packages, Iterable | None) else [op_packages]
    if isinstance(kernel_libraries, str | bytes) or not isinstance(kernel_libraries, Iterable | None):
        kernel_libraries = [kernel_libraries]
    return {
        "threads": _core.available_cores() if threads is None else whole_number(threads, "threads", _core.MAX_THREADS),
        "qnn_path": "" if qnn_path is None else path_text(qnn_path, "qnn_path"),
        "packaged_qnn_path": packaged_qnn_folder(),
        "kernel_libraries": [path_text(path, "a kernel library") for path in kernel_libraries or []],
        "op_packages": [_package_settings(package) for package in packages or []],
    }
