"""Loading and running compiled programs."""

import abc
import dataclasses
import functools
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from .. import _core
from .._core import Error
from ..cautions import warn
from ..file_kinds import kind_of
from ..output_files import expect_new_output
from ..settings import HELPER, OpPackage, PathLike, backend_settings, expect_flags, path_text, whole_number
from . import arrays, structure
from .description import Placement, Signatures, measured_decibels, placement_of, variant_of
from .forks import TurnLock
from .profiling import Profile


def _flat_call(
    signature: dict[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any] | None
) -> tuple[list[Any], list[Any]]:
    """A call's tensors as they were given, and as the runtime reads them."""
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of the inputs, such as (x,), not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise Error("kwargs must be a dict or None")
    leaves = structure.flatten_call(signature["name"], signature["structure"]["inputs"], args, kwargs or {})
    return leaves, [arrays.to_runtime(leaf, port) for leaf, port in zip(leaves, signature["inputs"], strict=True)]


def _dlc_prefix(target: str) -> str:
    return f"{Path(target.replace(':', '-')).name}-"


def expect_new_dlcs(folder: Path, targets: Iterable[str], inputs: Sequence[Path]) -> None:
    """How many DLC files a variant has is known only at the end, so every name that one may get counts."""
    prefixes = tuple(f"{_dlc_prefix(target)}g" for target in targets)
    for path in folder.glob("*.dlc"):
        if path.name.startswith(prefixes):
            expect_new_output(path, inputs)


class _Runnable(abc.ABC):
    """How a program and a session are called."""

    _signatures: Signatures

    @property
    @abc.abstractmethod
    def emulated(self) -> bool: ...

    @abc.abstractmethod
    def _session(self) -> _core.Session: ...

    def run(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        method: str = "forward",
        options: Mapping[str, Any] | None = None,
    ) -> Any:
        """Calls `method`. `options` are for this call: its performance, priority, log_level and profiling."""
        index, signature = self._signatures.find(method)
        if not isinstance(options, Mapping | None):
            raise Error("options must be a dict or None")
        leaves, inputs = _flat_call(signature, args, kwargs)
        outputs = self._session().run(index, inputs, dict(options or {}))
        given = [leaf for leaf in leaves if not isinstance(leaf, int | float)]
        as_tensors = any(map(arrays.is_tensor, given)) if given else "torch" in sys.modules
        results = (arrays.from_runtime(*pair, as_tensors) for pair in zip(outputs, signature["outputs"], strict=True))
        return structure.nest(signature["structure"]["outputs"], results)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.run(args, kwargs)

    def __getitem__(self, name: str) -> "Method":
        self._signatures.find(name)
        return Method(self, name)

    @property
    def last_profile(self) -> Profile | None:
        """Of the last call, if it had the option {"profiling": "basic"} or "detailed"."""
        events = self._session().profile()
        return Profile([events], self.emulated) if events else None

    def reset(self) -> None:
        """Restores the state that the model had when it was compiled."""
        self._session().reset()


@dataclasses.dataclass(frozen=True)
class Method:
    """One method of a program or a session, to be called as the module was."""

    _owner: _Runnable = dataclasses.field(repr=False)
    name: str

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._owner.run(args, kwargs, method=self.name)


class Session(_Runnable):
    """The memory and state of one stream of calls. Calls from several threads take turns."""

    def __init__(self, signatures: Signatures, session: _core.Session, emulated: bool) -> None:
        self._signatures = signatures
        self._own = session
        self._emulated = emulated

    @property
    def emulated(self) -> bool:
        return self._emulated

    def _session(self) -> _core.Session:
        return self._own


class Program(_Runnable):
    """A compiled model, from `compile` or `load`. Calls use its default session, on which threads take turns."""

    def __init__(
        self,
        file: _core.File,
        settings: dict[str, Any],
        target: str = "",
        runnable: _core.File | None = None,
        backend: str = "",
    ) -> None:
        """`runnable` stands in for a file that only a device can load."""
        self._file = file
        self._runnable = runnable or file
        self._settings = settings
        self._wanted = target, backend
        self._description = file.describe()
        self._signatures = Signatures(self._description["methods"])
        self._lock = TurnLock()
        self._sources: list[Path] = []  # The files and folders that it was compiled from, which saving must spare.
        self._loaded: _core.Loaded | None = None
        self._default: _core.Session | None = None

    def _load(self) -> _core.Loaded:
        with self._lock:
            if self._loaded is None:
                self._loaded = self._runnable.load(*self._wanted, self._settings)
            return self._loaded

    def _session(self) -> _core.Session:
        if self._default is None:
            with self._lock:
                self._default = self._default or self._load().session()
        return self._default

    @property
    def target(self) -> str:
        """The variant that runs here; until the first run of a fresh compile, the one that will be tried first."""
        return self._loaded.target() if self._loaded else self._file.preference()[0][0]

    @property
    def targets(self) -> list[str]:
        """Every variant in the file."""
        return [variant["target"] for variant in self._description["variants"]]

    @property
    def emulated(self) -> bool:
        """Whether Qualcomm's emulator stands in for the NPU or GPU. Its results count, and its speed does not."""
        return dict(self._file.preference())[self.target]

    @property
    def skipped(self) -> dict[str, str]:
        """The targets that loading passed over or that have since failed to run, and why."""
        return self._load().skipped()

    @property
    def methods(self) -> list[str]:
        return list(self._signatures.by_name)

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        """What was given to `compile`, such as a classifier's labels."""
        return dict(self._description["metadata"] or {})

    @property
    def placement(self) -> list[Placement]:
        """One record for each operator that runs, in order."""
        return placement_of(self._description, self.target)

    @property
    def sqnr_db(self) -> float | None:
        """If it is quantized: its results' worst SQNR against fp32, on inputs that nothing was fitted to."""
        return measured_decibels(variant_of(self._description, self.target))

    def session(self) -> Session:
        """A new session, with its own state and memory."""
        return Session(self._signatures, self._load().session(), self.emulated)

    def profile(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        method: str = "forward",
        runs: int | None = None,
    ) -> Profile:
        """Times each step of `runs` calls, by default 10, each from the initial state of a session of its own."""
        index, signature = self._signatures.find(method)
        return self._profile(index, _flat_call(signature, args, kwargs)[1], runs)

    def _profile(self, index: int, inputs: Sequence[Any], runs: int | None) -> Profile:
        runs = (1 if self.emulated else 10) if runs is None else whole_number(runs, "runs")
        session = self._load().session()
        if not self.emulated:
            session.run(index, inputs, {})
        events = []
        for _ in range(runs):
            session.reset()
            session.run(index, inputs, {"profiling": "detailed"})
            events.append(session.profile())
        if reason := session.fallback_reason():
            warn(f"These times include a run on the CPU, as {reason}.")
        return Profile(events, self.emulated)

    def save(self, path: PathLike) -> None:
        """Writes every variant. Whatever happens, `path` holds either its old contents or the whole program."""
        expect_new_output(Path(path_text(path, "path")), self._sources)
        try:
            self._file.save(path_text(path, "path"))
        except Error as error:
            raise Error(f"cannot save {path}: {error}") from None

    def save_dlc(self, folder: PathLike) -> list[Path]:
        """Writes each partition of each GPU or online_prepare variant as a DLC file, for Qualcomm's own tools."""
        variants = {
            index: variant["target"]
            for index, variant in enumerate(self._description["variants"])
            if any((backend["summary"] or {}).get("online_prepare") for backend in variant["backends"])
        }
        if not variants:
            raise Error("a DLC needs a GPU target, or an NPU that was compiled with online_prepare=True")
        place, paths = Path(path_text(folder, "folder")), []
        expect_new_dlcs(place, variants.values(), self._sources)
        try:
            place.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=place) as drafts:
                for index, target in variants.items():
                    names = _core.write_dlcs(self._file, index, drafts, self._settings, HELPER)
                    paths += [Path(drafts, name).replace(place / f"{_dlc_prefix(target)}{name}") for name in names]
        except OSError as error:
            raise Error(f"cannot write to {folder}: {error.strerror}") from None
        return paths

    def __repr__(self) -> str:
        return f"<dragonet.Program for {', '.join(self.targets)}: {', '.join(self.methods)}>"


def expect_variant(program: Program, target: object, path: PathLike) -> None:
    if target is not None and (not isinstance(target, str) or target.lower() not in map(str.lower, program.targets)):
        raise Error(f"{path} has no variant for the target {target!r}; did you mean {' or '.join(program.targets)}?")


def open_file(path: PathLike, verify: bool = True) -> _core.File:
    """Reads and validates a file, but starts none of its backends."""
    text = path_text(path, "path")
    try:
        return _core.open_file(text, bool(verify))
    except Error as error:
        cause = "it is another tool's file; convert it with `dragonet compile`" if kind_of(text) else error
        raise Error(f"cannot load {path}: {cause}") from None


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
        target: The variant to run. By default, the first that this hardware runs, else the first that it emulates.
        threads: For the CPU. By default, every performance core that the process may use.
        verify: False skips the checksum of the weights, and nothing else.
        qnn_path: libQnnHtp.so, its folder, or an SDK. By default QNN_SDK_ROOT, else the onnxruntime-qnn package.
        kernel_libraries: Shared libraries with the kernels of the model's custom operators.
        op_packages: QNN's libraries for the custom operators that run on an accelerator.
        options: As in `run`, for every call that does not choose.
        cache_dir: For prepared code and verdicts. By default dragonet/ in the user's cache; False keeps nothing.
        online_prepare: Prepares the NPU's code here even if the file has some that fits.
        max_memory: The most bytes that the program and its sessions may allocate. By default, all that the machine has.
        max_loop_rounds: Of all loops and branches in one run. By default, a million.
        backend: Takes only its variants, so that an app which needs the NPU gets an error, and not a slow model.
        self_test: When an accelerator's variant is tried on the probes in its file. "once" is for each file, device,
            driver and version of QNN, and never on the emulator.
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
        "cache_dir": _core.default_cache_dir()
        if cache_dir is None
        else ""
        if cache_dir is False
        else path_text(cache_dir, "cache_dir"),
    }
    for name, limit in (("max_memory", max_memory), ("max_loop_rounds", max_loop_rounds)):
        if limit is not None:
            settings[name] = whole_number(limit, name)
    _core.check_settings(settings)
    program = Program(open_file(path, verify), settings, target or "", backend=backend or "")
    expect_variant(program, target, path)
    try:
        program._load()
    except Error as error:
        raise Error(f"cannot load {path}: {error}") from None
    return program
