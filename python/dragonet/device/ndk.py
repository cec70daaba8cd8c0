"""Finding an NDK that can build the runner."""

import os
import re
from pathlib import Path

from .._core import Error
from ..settings import path_text

# The Gradle files name this release too. Dragonet's C++20 has been checked against no older one.
VERSION = "28.2.13676358"
_OLDEST = int(VERSION.partition(".")[0])
_TOOLCHAIN = "build/cmake/android.toolchain.cmake"


def _version(ndk: Path) -> tuple[int, ...]:
    """Returns the NDK's version, or () if the folder does not state one."""
    try:
        properties = (ndk / "source.properties").read_text(errors="replace")
    except OSError:
        return ()
    found = re.search(r"^\s*Pkg\.Revision\s*=\s*(\d+(?:\.\d+)*)", properties, re.MULTILINE)
    return tuple(map(int, found[1].split("."))) if found else ()


def _fault(ndk: Path) -> str:
    version = _version(ndk)
    if not version:
        return "is not an NDK, as it has no source.properties with a version"
    if version[0] < _OLDEST:
        return f"is r{version[0]}"
    return "" if (ndk / _TOOLCHAIN).is_file() else f"lacks {_TOOLCHAIN}"


def find_toolchain(alternative: str) -> Path:
    """Returns the CMake toolchain of the NDK that the environment names, or else of the SDK's newest."""
    variables = ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT")
    named = [Path(path_text(text, name)) for name in variables if (text := os.environ.get(name))]
    sdk = Path(path_text(os.environ.get("ANDROID_HOME") or "~/Android/Sdk", "ANDROID_HOME"))
    faults = {ndk: _fault(ndk) for ndk in [*named, *sorted(sdk.glob("ndk/*"), key=_version, reverse=True)]}
    for ndk, fault in faults.items():
        if not fault:
            return ndk / _TOOLCHAIN
    found = "".join(f"; {ndk} {fault}" for ndk, fault in faults.items())
    raise Error(
        f"building the runner for Android needs the NDK, r{_OLDEST} or later{found}; "
        f"run `sdkmanager 'ndk;{VERSION}'` and set ANDROID_NDK_HOME, {alternative}"
    )
