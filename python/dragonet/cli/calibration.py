"""A folder of photos or arrays, as calibration inputs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .._core import Error
from .shared import read_arrays, with_inputs

_PHOTOS = {".jpg", ".jpeg", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".ppm", ".pgm"}
_ARRAYS = {".npy", ".npz"}


def find_files(given: Path) -> list[Path]:
    """In the folder and those inside it, leaving out hidden files and any of other kinds."""
    if given.is_file():
        return [given]
    if not given.is_dir():
        raise Error(f"cannot read the calibration {given}: there is no such folder")
    files = sorted(
        path
        for path in given.rglob("*")
        if path.suffix.lower() in _PHOTOS | _ARRAYS
        and path.is_file()
        and not any(part.startswith(".") or part == "__MACOSX" for part in path.relative_to(given).parts)
    )
    if not files:
        raise Error(f"the calibration folder {given} has no photos, .npy or .npz files; put some 20 real inputs there")
    return files


class FileCalls:
    """Reads each file as it is asked for."""

    def __init__(self, files: list[Path], example: Any, metadata: dict[str, Any]) -> None:
        self._files, self._example, self._metadata = files, example, metadata

    def __len__(self) -> int:
        return len(self._files)

    def __iter__(self) -> Iterator[Any]:
        from ..frontend.calibration import NamedCall

        for path in self._files:
            sources: Any = read_arrays(path) if path.suffix.lower() == ".npz" else [path]
            yield NamedCall(str(path), with_inputs(self._example, sources, self._metadata))
