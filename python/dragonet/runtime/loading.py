"""`dragonet.load`: reads a .dgn file and starts its backends."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from .. import _core
from .._core import Error
from ..file_kinds import kind_of
from ..settings import OpPackage, PathLike, backend_settings, expect_flags, path_text, whole_number
from .executable import Executable
from .program import Program


@contextlib.contextmanager
def naming_file(path: PathLike) -> Iterator[None]:
    """Prefixes any error with the file that was being loaded."""
    try:
        yield
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None


def open_program(
    path: PathLike,
    settings: Mapping[str, Any] | None = None,
    *,
    target: str | None = None,
    backend: str | None = None,
    verify: bool = True,
) -> Program:
    """Reads and validates a file, and checks that it has `target`, but starts no backend."""
    text = path_text(path, "path")
    try:
        file = _core.open_file(text, bool(verify))
    except Error as error:
        cause = "it is another tool's file; convert it with `dragonet compile`" if kind_of(text) else error
        raise Error(f"cannot load {path}: {cause}") from None
    program = Program(Executable(file, settings or {}, target=target or "", backend=backend or ""))
    if target is not None and (not isinstance(target, str) or target.lower() not in map(str.lower, program.targets)):
        raise Error(f"{path} has no variant for the target {target!r}; did you mean {' or '.join(program.targets)}?")
    return program


def _cache_folder(cache_dir: PathLike | Literal[False] | None) -> str:
    if cache_dir is None:
        return _core.default_cache_dir()
    return "" if cache_dir is False else path_text(cache_dir, "cache_dir")


def load(
    path: PathLike,
    *,
    target: str | None = None,
    threads: int | None = None,
    verify: bool = True,
    qnn_path: PathLike | None = None,
    kernel_libraries: PathLike | Iterable[PathLike] | None = None,
    op_packages: OpPackage | Iterable[OpPackage] | None = None,
    options: Mapping[str, Any] | None = None,
    cache_dir: PathLike | Literal[False] | None = None,
    online_prepare: bool = False,
    max_memory: int | None = None,
    max_loop_rounds: int | None = None,
    backend: Literal["npu", "gpu", "cpu"] | None = None,
    self_test: Literal["once", "always", "never"] = "once",
) -> Program:
    """Reads a .dgn file and starts its backends. A later change to the file cannot alter the program's results.

    Args:
        target: The variant to run. By default, the first that runs natively here, else the first that is emulated.
        threads: How many CPU threads to use. By default, one for every performance core that the process may use.
        verify: False skips the checksum of the weights. The rest of the file is always validated.
        qnn_path: libQnnHtp.so, its folder, or an SDK. By default QNN_SDK_ROOT, else the onnxruntime-qnn package.
        kernel_libraries: Shared libraries with the kernels of the model's custom operators.
        op_packages: QNN's libraries for the custom operators that run on an accelerator.
        options: Defaults for the `options` of `Program.run`, such as {"performance": "burst"}.
        cache_dir: Where code prepared on this device and self-test results are kept. By default dragonet/ in the user's
            cache folder; False keeps nothing.
        online_prepare: Compiles the NPU's graphs on this device even if the file has compiled code that fits it.
        max_memory: The most bytes that the program and its sessions may allocate. By default, all that the machine has.
        max_loop_rounds: The most loop iterations and branches in one run, counted together. By default, a million.
        backend: Loads only a variant for this backend, so an app that needs the NPU gets an error, not a slow model.
        self_test: When an accelerator's results are checked against the probes (test inputs) stored in the file.
            "once" means once for each file, device, driver and version of QNN, and never on the emulator.
    """
    if backend not in (None, "npu", "htp", "gpu", "cpu"):
        raise Error(f"backend must be 'npu', 'gpu' or 'cpu', not {backend!r}")
    expect_flags(online_prepare=online_prepare)
    if not isinstance(options, Mapping | None):
        raise Error("options must be a dict or None")
    settings = {
        **backend_settings(threads, qnn_path, kernel_libraries, op_packages),
        "options": dict(options or {}),
        "online_prepare": online_prepare,
        "self_test": self_test,
        "cache_dir": _cache_folder(cache_dir),
    }
    for name, limit in (("max_memory", max_memory), ("max_loop_rounds", max_loop_rounds)):
        if limit is not None:
            settings[name] = whole_number(limit, name)
    _core.check_settings(settings)
    program = open_program(path, settings, target=target, backend=backend, verify=verify)
    with naming_file(path):
        program.executable.load()
    return program
