"""A folder of photos or arrays, as calibration inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core import Error
from .input_files import read_arrays, with_inputs
from .models import OpenModel

_PHOTOS = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
# Pillow may be unable to read these. They are listed so that such a photo is an error and is not silently skipped.
_PHOTOS |= {".jfif", ".jpe", ".avif", ".heic", ".heif"}
_ARRAYS = {".npy", ".npz"}


def _files_in(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Yields the files under `folder`. It follows links, but enters no folder twice."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*")):
        if path.name != "__MACOSX":
            yield from _files_in(path, seen) if path.is_dir() else [path]


def find_files(given: Path) -> list[Path]:
    """Returns the photos and arrays in a folder and its subfolders, without hidden files."""
    if given.is_file():
        return [given]
    if not given.is_dir():
        raise Error(f"cannot read the calibration {given}: there is no such folder")
    files = sorted(path for path in _files_in(given, set()) if path.suffix.lower() in _PHOTOS | _ARRAYS)
    if not files:
        raise Error(f"the calibration folder {given} has no photos, .npy or .npz files; put about 20 real inputs there")
    return files


class FileCalls:
    """An iterable of calibration calls that reads each file only when it is reached."""

    def __init__(self, files: list[Path], model: OpenModel) -> None:
        self._files, self._model = files, model

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Any]:
        from ..frontends.torch.calibration import NamedCall

        for path in self._files:
            sources: Any = read_arrays(path, self._model.input_names) if path.suffix.lower() == ".npz" else [path]
            yield NamedCall(str(path), with_inputs(self._model.example, sources, self._model.metadata))
