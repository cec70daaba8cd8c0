"""Recognising other tools' files: ONNX, ExecuTorch's .pte, and Qualcomm's DLCs and context binaries."""

import contextlib
import os
import re
from pathlib import Path
from typing import Literal

from .settings import path_text

Kind = Literal["pte", "dlc", "context", "onnx"]
_BY_SUFFIX: dict[str, Kind] = {".pte": "pte", ".dlc": "dlc", ".onnx": "onnx", ".ort": "onnx"}
_CONTEXT_START = b"\0\0\0\2"


def kind_of(model: object) -> Kind | None:
    """Returns the kind of file that `model` names, or None for anything else, including a .dgn and a .pt2."""
    if not isinstance(model, str | os.PathLike):
        return None
    path, start = Path(path_text(model, "the path")), b""
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(8)
    if re.fullmatch(rb"ET\d\d", start[4:]):
        return "pte"
    return _BY_SUFFIX.get(path.suffix.lower()) or ("context" if start.startswith(_CONTEXT_START) else None)


def files_of(model: Path) -> list[Path]:
    """Returns the model's path, and for a .pte the .ptd files that may hold its weights."""
    return [model, *(model.parent.glob("*.[pP][tT][dD]") if kind_of(model) == "pte" else [])]
