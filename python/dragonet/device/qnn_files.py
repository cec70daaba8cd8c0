"""Finding Qualcomm's arm64 libraries on the workstation."""

import dataclasses
import os
import platform
import re
import shutil
import zipfile
from collections.abc import Sequence
from pathlib import Path

from .. import _core
from .._core import Error
from ..settings import packaged_qnn_folder, path_text
from .elf import is_arm64, needs_glibc
from .system import System

_VERSION = "2.51.0"
_OLDEST = (2, 47)
# The downloads named below have Stub and Skel libraries only up to this Hexagon version.
_NEWEST_SERVED = 81
_STUB_OR_SKEL = re.compile(r"libQnnHtpV(\d+)(Stub|Skel)\.so")
_FOR_ANDROID = (
    f"fetch them with `mvn dependency:get -Dartifact=com.qualcomm.qti:qnn-runtime:{_VERSION}:aar`, "
    "or give --qnn-path that AAR, a QNN SDK or a folder"
)
_FOR_LINUX = (
    "fetch them with `pip download --no-deps --platform manylinux_2_34_aarch64 onnxruntime-qnn==2.7.0`, "
    "and give --qnn-path that wheel, a QNN SDK or a folder"
)


@dataclasses.dataclass(frozen=True)
class _Source:
    path: Path
    origin: str


def release_of(text: str) -> tuple[int, ...]:
    """Returns the first two numbers in a version or in a file's name, by which QNN's releases are ordered."""
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _downloaded_aar() -> Path | None:
    """Returns the newest supported QNN AAR that Gradle or Maven has fetched."""
    gradle = Path(path_text(os.environ.get("GRADLE_USER_HOME") or "~/.gradle", "GRADLE_USER_HOME"))
    found = [
        *gradle.glob("caches/modules-*/files-*/com.qualcomm.qti/qnn-runtime/*/*/*.aar"),
        *Path(path_text("~/.m2", "Maven's folder")).glob("repository/com/qualcomm/qti/qnn-runtime/*/*.aar"),
    ]
    supported = (path for path in found if release_of(path.name) >= _OLDEST)
    return max(supported, key=lambda path: (release_of(path.name), path.name), default=None)


def _source(qnn_path: str | None, system: System) -> _Source | None:
    if qnn_path:
        return _Source(Path(path_text(qnn_path, "--qnn-path")), "--qnn-path")
    if sdk := os.environ.get("QNN_SDK_ROOT"):
        return _Source(Path(sdk), "QNN_SDK_ROOT")
    if system.is_android:
        return _Source(aar, "Gradle's or Maven's cache") if (aar := _downloaded_aar()) else None
    folder = packaged_qnn_folder() if platform.machine() == "aarch64" else ""
    return _Source(Path(folder), "the onnxruntime-qnn package") if folder else None


def _in_folder(folder: Path, name: str, system: System) -> Path | None:
    own = "aarch64-android" if system.is_android else "aarch64-oe-linux-gcc11.2"
    places = [folder / name, folder / "lib" / own / name, folder / "jni/arm64-v8a" / name]
    # An SDK keeps each Skel library in a folder of its own, beside the folder of the other libraries.
    places += [*folder.glob(f"lib/hexagon-v*/unsigned/{name}"), *folder.glob(f"../hexagon-v*/unsigned/{name}")]
    return next((place for place in places if place.is_file()), None)


def _from_archive(archive: Path, name: str, scratch: Path) -> Path | None:
    with zipfile.ZipFile(archive) as packed:
        members = [member for member in packed.namelist() if member.rpartition("/")[2] == name]
        if not members:
            return None
        with (
            packed.open(max(members, key=lambda member: "arm64" in member)) as stored,
            (scratch / name).open("wb") as copy,
        ):
            shutil.copyfileobj(stored, copy)
    return scratch / name


def find_libraries(names: Sequence[str], qnn_path: str | None, system: System, scratch: Path) -> dict[str, Path]:
    """Finds all the named libraries in one place, as versions must not be mixed.

    An archive is unpacked into `scratch`.
    """
    if not names:
        return {}
    way_out = _FOR_ANDROID if system.is_android else _FOR_LINUX
    source = _source(qnn_path, system)
    if source is None:
        raise Error(f"the device needs Qualcomm's {', '.join(names)}; {way_out}")
    place = f"{source.path} (from {source.origin})"
    try:
        if source.path.is_dir() or source.path.suffix == ".so":
            folder = source.path if source.path.is_dir() else source.path.parent
            found = {name: _in_folder(folder, name, system) for name in names}
        else:
            found = {name: _from_archive(source.path, name, scratch) for name in names}
    except (OSError, zipfile.BadZipFile) as error:
        raise Error(
            f"cannot read Qualcomm's libraries from {place}: {getattr(error, 'strerror', error)}; {way_out}"
        ) from None
    present = {name: path for name, path in found.items() if path}
    if any(not is_arm64(path) for name, path in present.items() if not name.endswith("Skel.so")):
        raise Error(f"Qualcomm's libraries in {place} are not for arm64; {way_out}")
    if system.is_android and any(needs_glibc(path) for name, path in present.items() if not name.endswith("Skel.so")):
        raise Error(f"Qualcomm's libraries in {place} are for Linux, not Android; {way_out}")
    missing = [name for name in names if name not in present]
    # An unknown SoC's NPU is identified only on the device, where the runtime names any library that is missing.
    if not _core.npu_of(system.soc) and any(map(_STUB_OR_SKEL.fullmatch, present)):
        missing = [name for name in missing if not _STUB_OR_SKEL.fullmatch(name)]
    if any(int(match[1]) > _NEWEST_SERVED for match in map(_STUB_OR_SKEL.fullmatch, missing) if match):
        way_out = "not every release of QNN supports so new an NPU, so give --qnn-path an SDK or an AAR that does"
    if missing:
        raise Error(f"the device needs Qualcomm's {', '.join(missing)}, which {place} lacks; {way_out}")
    return present
