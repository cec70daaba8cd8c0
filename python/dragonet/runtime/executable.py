"""The interface through which Dragonet's own modules reach a program's file and its C++ runtime objects."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from ..cautions import warn
from ..settings import whole_number
from .description import Description, Signature
from .forks import TurnLock
from .profiling import Profile


class Executable:
    """A compiled file, the settings to load it with, and its backends, which start on first use.

    Each `Program` wraps one, as `program.executable`. It is not part of the stable API.

    Args:
        settings: As `_core.File.load` takes them.
        target, backend: Limit which variant is loaded; "" allows any.
        stand_in: Is loaded in place of `file`, if only a device can load `file` itself.
        sources: The files and folders that the program was compiled from, which saving must not overwrite.
    """

    def __init__(
        self,
        file: _core.File,
        settings: Mapping[str, Any],
        *,
        target: str = "",
        backend: str = "",
        stand_in: _core.File | None = None,
        sources: Iterable[Path] = (),
    ) -> None:
        self.file = file
        self.settings = settings
        self.description = Description(file.describe())
        self.sources = tuple(path.absolute() for path in sources)
        self._runnable = stand_in or file
        self._wanted = target, backend
        self._lock = TurnLock()
        self._loaded: _core.Loaded | None = None
        self._default_session: _core.Session | None = None

    def load(self) -> _core.Loaded:
        """Starts the backends, unless they have started already."""
        with self._lock:
            if self._loaded is None:
                self._loaded = self._runnable.load(*self._wanted, dict(self.settings))
            return self._loaded

    def default_session(self) -> _core.Session:
        """Returns the session that calls of the `Program` itself use."""
        if self._default_session is None:
            with self._lock:
                self._default_session = self._default_session or self.load().session()
        return self._default_session

    @property
    def target(self) -> str:
        return self._loaded.target() if self._loaded else self.file.preference()[0][0]

    @property
    def emulated(self) -> bool:
        return dict(self.file.preference())[self.target]

    def profile(self, signature: Signature, inputs: Sequence[Any], runs: int | None) -> Profile:
        """Does the work of `Program.profile`, on flat inputs."""
        runs = 0 if runs is None else whole_number(runs, "runs")
        report = _core.profile(self.load(), signature.index, inputs, runs, None)
        for warning in report["warnings"]:
            warn(warning)
        return Profile(report["runs"], report["emulated"])
