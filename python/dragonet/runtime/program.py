"""`Program` and `Session`: calling a compiled model from Python."""

import abc
import dataclasses
import functools
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._core import Error
from ..output_files import expect_new_output
from ..settings import PathLike, path_text
from . import arrays, structure
from .description import Placement, Signature
from .dlc import write_dlcs
from .executable import Executable
from .profiling import Profile


def _flat_call(
    signature: Signature, args: Sequence[Any], kwargs: Mapping[str, Any] | None
) -> tuple[list[Any], list[Any]]:
    """Returns a call's tensors twice: as they were given, and as the runtime reads them."""
    if not isinstance(args, tuple | list):
        raise Error(f"args must be a tuple of the inputs, such as (x,), not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise Error("kwargs must be a dict or None")
    leaves = structure.flatten_call(signature.name, signature.structure["inputs"], args, kwargs or {})
    return leaves, [arrays.to_runtime(leaf, port) for leaf, port in zip(leaves, signature.inputs, strict=True)]


class _Runnable(abc.ABC):
    """The ways to call a model, which `Program` and `Session` share."""

    executable: Executable  # For Dragonet's own modules. It is not part of the stable API.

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
        """Calls `method`, and returns its outputs nested as the module's were.

        Args:
            args, kwargs: The inputs, as for the module. Torch tensors give tensors, and NumPy arrays give arrays.
            options: For this call only: "performance", "priority", "log_level" and "profiling".
        """
        signature = self.executable.description.signature(method)
        if not isinstance(options, Mapping | None):
            raise Error("options must be a dict or None")
        leaves, inputs = _flat_call(signature, args, kwargs)
        outputs = self._session().run(signature.index, inputs, dict(options or {}))
        given = [leaf for leaf in leaves if not isinstance(leaf, int | float)]
        as_tensors = any(map(arrays.is_tensor, given)) if given else "torch" in sys.modules
        results = (arrays.from_runtime(*pair, as_tensors) for pair in zip(outputs, signature.outputs, strict=True))
        return structure.nest(signature.structure["outputs"], results)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the method "forward"."""
        return self.run(args, kwargs)

    def __getitem__(self, name: str) -> "Method":
        """Returns a method by name, to be called as program["encode"](x)."""
        self.executable.description.signature(name)
        return Method(self, name)

    @property
    def last_profile(self) -> Profile | None:
        """The last call's profile, or None unless that call had the option "profiling" set to "basic" or "detailed"."""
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
    """The memory and state of one stream of calls, from `Program.session`.

    It is called like a program. Calls from several threads run one at a time.
    """

    def __init__(self, executable: Executable, session: _core.Session) -> None:
        self.executable = executable
        self._native = session
        self._emulated = executable.emulated

    @property
    def emulated(self) -> bool:
        """Whether Qualcomm's emulator stands in for the NPU or GPU."""
        return self._emulated

    def _session(self) -> _core.Session:
        return self._native


class Program(_Runnable):
    """A compiled model, from `compile` or `load`.

    Call it like the module, or call one method as program["name"](...). Such calls share a default session, so calls
    from several threads run one at a time.
    """

    def __init__(self, executable: Executable) -> None:
        self.executable = executable

    def _session(self) -> _core.Session:
        return self.executable.default_session()

    @property
    def target(self) -> str:
        """The target of the variant that runs here.

        Before a fresh compile first runs, the one that will be tried first.
        """
        return self.executable.target

    @property
    def targets(self) -> list[str]:
        """The targets of all the variants in the file."""
        return self.executable.description.targets

    @property
    def emulated(self) -> bool:
        """Whether Qualcomm's emulator stands in for the NPU or GPU. If so, results are valid, but timings are not."""
        return self.executable.emulated

    @property
    def skipped(self) -> dict[str, str]:
        """The targets that were skipped in loading or that have since failed to run, and why."""
        return self.executable.load().skipped()

    @property
    def methods(self) -> list[str]:
        """The names of the methods that can be called."""
        return list(self.executable.description.signatures)

    @functools.cached_property
    def metadata(self) -> dict[str, Any]:
        """The `metadata` that was given to `compile`, such as a classifier's labels."""
        return dict(self.executable.description.fields["metadata"] or {})

    @property
    def placement(self) -> list[Placement]:
        """One record for each operator that runs, in order."""
        return self.executable.description.placement(self.target)

    @property
    def sqnr_db(self) -> float | None:
        """The worst SQNR of the outputs against fp32, in dB, on held-out inputs. None if nothing is quantized."""
        return self.executable.description.sqnr_db(self.target)

    def session(self) -> Session:
        """Returns a new session, with its own state and memory."""
        return Session(self.executable, self.executable.load().session())

    def profile(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
        *,
        method: str = "forward",
        runs: int | None = None,
    ) -> Profile:
        """Times each step of `runs` calls: by default 10, or 1 on the emulator.

        The calls run in a separate session, each from the initial state.
        """
        signature = self.executable.description.signature(method)
        return self.executable.profile(signature, _flat_call(signature, args, kwargs)[1], runs)

    def save(self, path: PathLike) -> None:
        """Writes all variants to one .dgn file.

        Even after a crash, `path` holds either its old contents or the whole program.
        """
        expect_new_output(Path(path_text(path, "path")), self.executable.sources)
        try:
            self.executable.file.save(path_text(path, "path"))
        except Error as error:
            raise Error(f"cannot save {path}: {error}") from None

    def save_dlc(self, folder: PathLike) -> list[Path]:
        """Writes DLC files for Qualcomm's own tools, and returns their paths.

        There is one for each partition of each GPU variant, and of each NPU variant that was compiled with
        online_prepare=True.
        """
        return write_dlcs(self.executable, folder)

    def __repr__(self) -> str:
        return f"<dragonet.Program for {', '.join(self.targets)}: {', '.join(self.methods)}>"
