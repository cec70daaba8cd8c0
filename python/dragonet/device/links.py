"""The two ways to reach a device, adb and ssh. Each runs a shell script there, and copies files."""

import abc
import os
import re
import shlex
import shutil
import subprocess
import tempfile
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from .._core import Error

# This is long enough to start adb's server.
_LISTING_SECONDS = 30
# adb lists a device under this name if it has no serial number, and -s does not take it.
_NAMELESS = "(no serial number)"
_STATES = {
    "unauthorized": "has not authorised this computer; unlock it, and accept the prompt to allow USB debugging",
    "authorizing": "is still authorising this computer; unlock it, and try again",
    "connecting": "is still connecting; try again in a moment",
    "offline": "is offline; plug it in again, or run `adb reconnect offline`",
    "no": "may not be opened by this user; join the group plugdev, and install Android's udev rules",
}


def _text(output: bytes | None) -> str:
    return (output or b"").decode(errors="replace").replace("\r\n", "\n")


def _call(
    command: Sequence[str],
    *,
    source: IO[bytes] | int = subprocess.DEVNULL,
    sink: IO[bytes] | int = subprocess.PIPE,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(command, stdin=source, stdout=sink, stderr=subprocess.PIPE, timeout=timeout, check=False)
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None


def _complaint(result: subprocess.CompletedProcess[bytes]) -> str:
    return _text(result.stderr).strip() or _text(result.stdout).strip() or f"status {result.returncode}"


class Link(abc.ABC):
    name: str
    folder: str
    """Where Dragonet keeps its files on the device."""

    @abc.abstractmethod
    def command(self, script: str, *, terminal: bool = False) -> list[str]: ...

    @abc.abstractmethod
    def push(self, local: Path, remote: str) -> None: ...

    @abc.abstractmethod
    def pull(self, remote: str, local: Path) -> None: ...

    def shell(self, script: str) -> subprocess.CompletedProcess[str]:
        # The script prints its own status: an old adb returns none, and neither link tells its failure from the
        # script's.
        result = _call(self.command(f'({script}); printf "\\nstatus %s\\n" $?'))
        ending = re.search(r"\nstatus (\d+)\n$", output := _text(result.stdout))
        if not ending:
            raise Error(f"cannot reach {self.name}: {_complaint(result)}")
        return subprocess.CompletedProcess(script, int(ending[1]), output[: ending.start()], _text(result.stderr))

    def output_of(self, script: str, purpose: str) -> str:
        result = self.shell(script)
        if result.returncode:
            raise Error(f"cannot {purpose} on {self.name}: {(result.stderr or result.stdout).strip()}")
        return result.stdout

    def _expect_copied(self, result: subprocess.CompletedProcess[bytes], what: str) -> None:
        if result.returncode:
            raise Error(f"cannot copy {what} {self.name}: {_complaint(result)}")


def _find_adb() -> str:
    sdks = [os.environ.get("ANDROID_HOME"), os.path.expanduser("~/Android/Sdk")]  # noqa: PTH111 (may have no home)
    for place in ["adb", *(f"{sdk}/platform-tools/adb" for sdk in sdks if sdk)]:
        if found := shutil.which(place):
            return found
    raise Error("adb is not installed; install Android's platform tools (`apt install adb`), or set ANDROID_HOME")


class Adb(Link):
    folder = "/data/local/tmp/dragonet"

    def __init__(self, serial: str) -> None:
        self._adb = _find_adb()
        states = self._states()
        serial = serial or os.environ.get("ANDROID_SERIAL", "")
        if not states:
            raise Error(
                "no device is attached; plug in a phone with USB debugging turned on, "
                "or name a Linux board as --device ssh://user@host"
            )
        if serial and serial not in states:
            board = f", and a board is named as ssh://{serial}" * ("@" in serial)
            raise Error(f"the device {serial!r} is not attached; adb lists {', '.join(states)}{board}")
        if not serial and len(states) > 1:
            raise Error(f"{len(states)} devices are attached ({', '.join(states)}); choose one with --device SERIAL")
        self.name = serial or next(iter(states))
        if (state := states[self.name]) != "device":
            raise Error(f"the device {self.name} {_STATES.get(state, f'is in the state {state!r}; start its system')}")
        self._arguments = [] if list(states) == [_NAMELESS] else ["-s", self.name]

    def _states(self) -> dict[str, str]:
        try:
            result = _call([self._adb, "devices"], timeout=_LISTING_SECONDS)
        except subprocess.TimeoutExpired:
            raise Error("adb does not answer; run `adb kill-server`, and try again") from None
        if result.returncode:
            raise Error(f"adb cannot list the devices: {_complaint(result)}")
        return dict(re.findall(r"^([^\t\n]+)\t(\w+)", _text(result.stdout), re.MULTILINE))

    def command(self, script: str, *, terminal: bool = False) -> list[str]:
        # On a terminal, adb would hang up at a line of the chat that starts with "~.".
        return [self._adb, *self._arguments, "shell", *["-t", "-e", "none"] * terminal, script]

    def push(self, local: Path, remote: str) -> None:
        self._expect_copied(_call([self._adb, *self._arguments, "push", str(local.resolve()), remote]), f"{local} to")

    def pull(self, remote: str, local: Path) -> None:
        self._expect_copied(_call([self._adb, *self._arguments, "pull", remote, str(local)]), f"{remote} from")


class Ssh(Link):
    folder = ".cache/dragonet/device"

    def __init__(self, address: str) -> None:
        try:
            parts = urllib.parse.urlsplit(address)
            port = ["-p", str(parts.port)] if parts.port else []
            is_plain = parts.hostname and not parts.password and not parts.path.strip("/")
        except ValueError:
            is_plain = False
        if not is_plain:
            raise Error("a board is named as ssh://host, ssh://user@host or ssh://user@host:port")
        if not shutil.which("ssh"):
            raise Error("ssh is not installed; run `apt install openssh-client`")
        # The host is kept as it was typed, since `hostname` is lowercased and an alias in ssh's config is
        # case-sensitive.
        self.name = re.sub(r":\d*$|[\[\]]", "", parts.netloc)
        # One connection serves all the calls, so a password is asked for once. It ends soon after the last.
        self._sockets = tempfile.TemporaryDirectory(prefix="dragonet-", dir="/tmp")  # A socket's path must be short.
        settings = [
            "ConnectTimeout=10",
            "ControlMaster=auto",
            f"ControlPath={self._sockets.name}/%C",
            "ControlPersist=60",
        ]
        self._arguments = [*(f"-o{setting}" for setting in settings), *port, "--", self.name]

    def command(self, script: str, *, terminal: bool = False) -> list[str]:
        # The user's login shell may be of any kind, so the script runs in sh.
        mode = ["-t", "-q", "-e", "none"] if terminal else ["-T"]
        return ["ssh", *mode, *self._arguments, f"exec sh -c {shlex.quote(script)}"]

    def push(self, local: Path, remote: str) -> None:
        with local.open("rb") as file:
            self._expect_copied(_call(self.command(f"cat > {shlex.quote(remote)}"), source=file), f"{local} to")

    def pull(self, remote: str, local: Path) -> None:
        with local.open("wb") as file:
            self._expect_copied(_call(self.command(f"cat {shlex.quote(remote)}"), sink=file), f"{remote} from")


def connect(device: str) -> Link:
    """`device` is an ssh:// address, one of adb's serial numbers, or empty for the only device that adb lists."""
    return Ssh(device) if device.startswith("ssh://") else Adb(device)
