"""Finds or builds a dragonet-run for the device.

A release wheel holds one for Linux boards; any other is built once, from the source in the wheel.
"""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from .. import _core
from .._core import Error
from ..settings import INSTALLED, path_text
from . import ndk
from .elf import is_arm64
from .system import OLDEST_API_LEVEL, System

NAME = "dragonet-run"
_SOURCE = INSTALLED / "source"
_FOR_BOARDS = INSTALLED / "linux-aarch64" / NAME
_OR_GIVE = f"or give --runner a {NAME} that you have built"
_LOG_LINES_SHOWN = 12


def _cross_settings(system: System) -> list[str]:
    if system.is_android:
        return [
            f"-DCMAKE_TOOLCHAIN_FILE={ndk.find_toolchain(_OR_GIVE)}",
            "-DANDROID_ABI=arm64-v8a",
            f"-DANDROID_PLATFORM=android-{OLDEST_API_LEVEL}",
        ]
    if not shutil.which("aarch64-linux-gnu-g++"):
        raise Error(f"building {NAME} for a board needs `apt install g++-aarch64-linux-gnu`, {_OR_GIVE}")
    # The board's own C++ library may be older than this compiler's.
    return [f"-DCMAKE_TOOLCHAIN_FILE={_SOURCE}/cmake/aarch64-linux.cmake", "-DCMAKE_EXE_LINKER_FLAGS=-static-libstdc++"]


def _build(settings: list[str], result: Path) -> None:
    path = os.pathsep.join([os.environ.get("PATH", ""), str(Path(sys.executable).parent)])
    cmake = shutil.which("cmake", path=path)
    if not cmake:
        raise Error(f"building {NAME} needs CMake; run `pip install cmake ninja`, {_OR_GIVE}")
    if ninja := shutil.which("ninja", path=path):
        settings = [*settings, "-GNinja", f"-DCMAKE_MAKE_PROGRAM={ninja}"]
    # The workstation's own flags, such as -march=native, do not suit the device.
    environment = {name: value for name, value in os.environ.items() if name not in ("CFLAGS", "CXXFLAGS", "LDFLAGS")}
    result.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=result.parent) as build:
        for arguments in (
            ["-S", str(_SOURCE), "-B", build, "-DDRAGONET_COMPILER=OFF", *settings],
            ["--build", build, "--target", NAME, "--parallel", str(_core.available_cores())],
            ["--install", build, "--component", "runner", "--strip", "--prefix", build],
        ):
            step = subprocess.run(
                [cmake, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, check=False
            )
            if step.returncode:
                ending = step.stdout.decode(errors="replace").strip().splitlines()[-_LOG_LINES_SHOWN:]
                raise Error("\n".join([f"cannot build {NAME}; fix the error below, {_OR_GIVE}", *ending]))
        Path(build, "bin", NAME).replace(result)


def _source_digest() -> str:
    digest = hashlib.sha256()
    for path in sorted(path for path in _SOURCE.rglob("*") if path.is_file()):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def find_runner(given: str | None, system: System, announce: Callable[[str], None]) -> Path:
    if given := given or os.environ.get("DRAGONET_RUNNER"):
        runner = Path(path_text(given, "--runner"))
        if not is_arm64(runner):
            raise Error(f"{given} is not an arm64 program; build {NAME} with the preset `android` or `aarch64`")
        return runner
    if not system.is_android and platform.machine() == "aarch64":
        return INSTALLED / "bin" / NAME
    if not system.is_android and _FOR_BOARDS.is_file():
        return _FOR_BOARDS
    cache = Path(_core.default_cache_dir() or tempfile.mkdtemp())
    runner = cache / "runners" / f"{'android' if system.is_android else 'linux'}-{_source_digest()}"
    if not runner.exists():
        settings = _cross_settings(system)
        announce(f"Building {NAME} (only once)")
        try:
            _build(settings, runner)
        except OSError as error:
            raise Error(f"cannot build {NAME} in {cache}: {error.strerror}; set XDG_CACHE_HOME, {_OR_GIVE}") from None
    return runner
