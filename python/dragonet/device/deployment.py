"""Dragonet's folder on a device: bringing it up to date, and running in it."""

import contextlib
import hashlib
import json
import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._core import Error
from .links import Link
from .runner import NAME, find_runner
from .system import System

# These are a shell's exit statuses.
_CANNOT_START = (126, 127)
_SIGNALLED = 128
_LOST = 255  # ssh returns this for a lost connection, and also when a signal ends the command.
# adb takes a command of 64 KB at most, and of 4 KB for a board's older adbd. The rest of a script is under 1 KB.
_MOST_INLINE_BYTES = 3000
# Linux starts no program with a longer argument.
_MOST_ARGUMENT_BYTES = 128 * 1024 - 1


def _digest(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


class Deployment:
    """Dragonet's folder on one device. All remote paths are relative to that folder."""

    def __init__(self, link: Link, system: System, announce: Callable[[str], None]) -> None:
        self.link, self.system = link, system
        self._announce = announce
        self._enter = f"cd {shlex.quote(link.folder)}"
        self._sent: list[str] = []

    def _digests(self, names: Sequence[str]) -> list[str]:
        """Returns each remote file's SHA-256, or "" if it is missing.

        Nothing is cached, as anyone may change the files.
        """
        folders = shlex.join({f"{self.link.folder}/{name}".rpartition("/")[0] for name in names})
        sums = "; ".join(f'echo "sum $({{ sha256sum < {shlex.quote(name)}; }} 2>/dev/null)"' for name in names)
        output = self.link.output_of(
            f"mkdir -p {folders} && {self._enter} && {{ {sums}; }}", f"make {self.link.folder}"
        )
        return [line.split(" ")[1] for line in output.splitlines() if line.startswith("sum ")]

    def install(self, runner: str | None, libraries: Mapping[str, Path], others: Mapping[str, Path]) -> None:
        """Sends the files that are missing or differ on the device.

        Each is replaced atomically, since it may be in use.
        """
        files = {
            NAME: find_runner(runner, self.system, self._announce),
            **{f"lib/{name}": path for name, path in libraries.items()},
            **others,
        }
        for (name, local), digest in zip(files.items(), self._digests(list(files)), strict=True):
            if digest == _digest(local):
                continue
            self._announce(f"Sending {name.rpartition('/')[2]}")
            with self.scratch() as folder:
                self.push(local, f"{folder}/part")
                move = f"chmod 755 {folder}/part && mv -f {folder}/part {shlex.quote(name)}"
                self.link.output_of(f"{self._enter} && {move}", f"store {name}")
            self._sent.append(name)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[str]:
        """Yields a temporary folder on the device."""
        folder = f"scratch-{secrets.token_hex(6)}"
        self.link.output_of(f"{self._enter} && mkdir {folder}", f"write to {self.link.folder}")
        try:
            yield folder
        finally:
            # If the device was lost, an earlier error already reports that.
            with contextlib.suppress(Error):
                self.link.shell(f"{self._enter} && rm -rf {folder}")

    def push(self, local: Path, name: str) -> None:
        self.link.push(local, f"{self.link.folder}/{name}")

    def pull(self, name: str, local: Path) -> None:
        self.link.pull(f"{self.link.folder}/{name}", local)

    @contextlib.contextmanager
    def _setting_of(self, words: Sequence[str]) -> Iterator[str]:
        """Yields a shell command that sets "$@" to `words`. Long ones, such as a chat's history, are sent in a file."""
        if (longest := max(len(os.fsencode(word)) for word in words)) > _MOST_ARGUMENT_BYTES:
            raise Error(
                f"a message or an option has {longest} bytes, and --device takes {_MOST_ARGUMENT_BYTES} in each; "
                f"shorten it, or use {NAME} on the device, which reads it from a file or from its input"
            )
        setting = f"set -- {shlex.join(words)}"
        if len(os.fsencode(setting)) <= _MOST_INLINE_BYTES:
            yield setting
            return
        with self.scratch() as folder, tempfile.TemporaryDirectory() as here:
            Path(here, "arguments").write_bytes(os.fsencode(setting))
            self.push(Path(here, "arguments"), f"{folder}/arguments")
            yield f". ./{folder}/arguments"

    @contextlib.contextmanager
    def _script(self, command: str, arguments: Sequence[str], prelude: str = ":") -> Iterator[str]:
        # QNN's Stub library (the CPU's side) is found on this path. The runtime points the NPU to the Skel library
        # beside it.
        search = 'export LD_LIBRARY_PATH="$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"'
        words = [command, "--qnn-path=lib", "--cache-dir=cache", *["--verbose"] * _core.verbose(), *arguments]
        # adbd shields its children from the OOM killer, so without this a large model would get the phone's apps killed
        # first.
        exposed = "{ echo 1000 > /proc/self/oom_score_adj || :; } 2>/dev/null"
        with self._setting_of(words) as setting:
            # The shell execs the runner. If it waited instead, the Ctrl-C that only stops a reply would kill it.
            yield f'{self._enter} && {search} && {exposed} && {prelude} && {setting} && exec ./{NAME} "$@"'

    def _run_stoppably(self, command: str, arguments: Sequence[str]) -> subprocess.CompletedProcess[str]:
        """Runs a command that Ctrl-C can stop.

        Ctrl-C ends only the link, so the runner's process id is written to a file, and a second call kills it.
        """
        name = f"running-{secrets.token_hex(6)}"
        with self._script(command, arguments, f"{{ sh -c 'echo $PPID' > {name} || :; }}") as script:
            try:
                return self.link.shell(f"({script}); status=$?; {self._enter} && rm -f {name}; exit $status")
            except KeyboardInterrupt:
                with contextlib.suppress(Error):
                    self.link.shell(f'{self._enter} && {{ kill "$(cat {name})"; rm -f {name}; }}')
                raise

    def report(self, command: str, arguments: Sequence[str]) -> dict[str, Any]:
        """Runs one of dragonet-run's commands, and returns its JSON report."""
        self._announce(f"Running on {self.link.name}")
        result = self._run_stoppably(command, ["--json", *arguments])
        # Qualcomm's libraries may print to stdout too.
        lines = [line for line in result.stdout.split("\n") if line.startswith('{"') and line.endswith("}")]
        if not lines:
            raise self._failure(result.returncode, (result.stderr or result.stdout).strip())
        report: dict[str, Any] = json.loads(lines[-1])
        if "error" in report:
            raise Error(f"on {self.link.name}: {report['error']}")
        print(result.stderr, end="", file=sys.stderr)
        return {**report, "device": {"name": self.link.name, "soc": self.system.soc, "sent": self._sent}}

    def converse(self, command: str, arguments: Sequence[str], *, reads: bool) -> bool:
        """Runs a command with this process's stdin and stdout.

        Returns whether it succeeded; if not, it has printed why.
        """
        # With a terminal on the device, Ctrl-C reaches the runner.
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        source = None if reads or terminal else subprocess.DEVNULL
        with self._script(command, arguments) as script:
            status = subprocess.run(self.link.command(script, terminal=terminal), stdin=source, check=False).returncode
        if status > 1:
            raise self._failure(status, "")
        return status == 0

    def _failure(self, status: int, said: str) -> Error:
        said = f": {said}" * bool(said)
        if status in _CANNOT_START or any(sign in said for sign in ("GLIBC", "CANNOT LINK")):
            return Error(
                f"{NAME} does not start on {self.link.name}{said}; give --runner one built for its {self.system}"
            )
        if status - _SIGNALLED == signal.SIGKILL:
            return Error(
                f"{NAME} was killed on {self.link.name}, most likely for lack of memory; try a lower precision"
            )
        if status == _LOST:
            return Error(f"{self.link.name} was lost, or {NAME} was killed there, perhaps for lack of memory{said}")
        return Error(f"{NAME} ended with status {status} on {self.link.name}{said}; --verbose may show why")
