"""Writing files atomically, and never over an input."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from . import _core
from ._core import Error
from .settings import PathLike, path_text

_PROGRAM_START = b"\x89DGN"


def _is_program(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        return file.read(len(_PROGRAM_START)) == _PROGRAM_START
    return False


def expect_new_output(path: Path, inputs: Iterable[Path]) -> None:
    """Refuses an output path that is one of the inputs, even through a link.

    An input folder, such as a checkpoint, stands for every file in it except .dgn files from earlier compiles.
    """
    if not os.path.isfile(path):  # noqa: PTH113 (pathlib's raises for a name that is too long)
        return
    for given in inputs:
        files = [given]
        if os.path.isdir(given):  # noqa: PTH112 (as above)
            files = [] if _is_program(path) else list(given.rglob("*"))
        if any(os.path.isfile(file) and path.samefile(file) for file in files):  # noqa: PTH113 (as above)
            raise Error(f"the output {path} would replace an input; choose another")


def write_file(path: PathLike, content: bytes) -> None:
    """Writes atomically: even after a crash, the file holds either its old contents or all of `content`."""
    place = Path(path_text(path, "path"))
    try:
        if place.is_char_device() or place.is_fifo():
            place.write_bytes(content)
        else:
            _core.replace_file(str(place), content)
    except (Error, OSError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', error)}") from None


def write_report(path: PathLike, text: str) -> None:
    """Writes a page or a trace atomically. It refuses to replace a .dgn, which is likely the program reported on."""
    place = Path(path_text(path, "path"))
    if os.path.isfile(place) and _is_program(place):  # noqa: PTH113 (as above)
        raise Error(f"the output {path} would replace a program; choose another")
    write_file(path, text.encode(errors="replace"))
