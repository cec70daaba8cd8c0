"""Writing a program's accelerator partitions as DLC files, the format of Qualcomm's own tools."""

import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from .. import _core
from .._core import Error
from ..output_files import expect_new_output
from ..settings import HELPER, PathLike, path_text
from .executable import Executable


def _dlc_prefix(target: str) -> str:
    return f"{Path(target.replace(':', '-')).name}-"


def expect_new_dlcs(folder: Path, targets: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuses a folder in which a DLC might overwrite an input.

    The number of DLCs is not known yet, so every possible name is checked.
    """
    prefixes = tuple(f"{_dlc_prefix(target)}g" for target in targets)
    for path in folder.glob("*.dlc"):
        if path.name.startswith(prefixes):
            expect_new_output(path, inputs)


def write_dlcs(executable: Executable, folder: PathLike) -> list[Path]:
    variants = {
        index: variant["target"]
        for index, variant in enumerate(executable.description.variants)
        if any((backend["summary"] or {}).get("online_prepare") for backend in variant["backends"])
    }
    if not variants:
        raise Error("a DLC needs a GPU target, or an NPU that was compiled with online_prepare=True")
    place, paths = Path(path_text(folder, "folder")), []
    expect_new_dlcs(place, variants.values(), executable.sources)
    try:
        place.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=place) as drafts:
            for index, target in variants.items():
                names = _core.write_dlcs(executable.file, index, drafts, dict(executable.settings), HELPER)
                paths += [Path(drafts, name).replace(place / f"{_dlc_prefix(target)}{name}") for name in names]
    except OSError as error:
        raise Error(f"cannot write to {folder}: {error.strerror}") from None
    return paths
