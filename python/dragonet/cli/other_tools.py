"""Letting the commands take an .onnx file, a .pte, a context binary or a DLC in place of a .dgn."""

import argparse
import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..compiler.api import compile
from ..file_kinds import kind_of
from ..settings import backend_settings
from .models import OpenModel
from .onnx_examples import open_onnx_model


def open_other(path: str) -> OpenModel:
    from ..frontends.executorch.opening import open_imported

    imported = open_imported(path, [], backend_settings(None, None, None, None), check=False)
    example = imported.methods[imported.main].made_up()
    names = tuple(f"input_{index}" for index in range(len(example))) if kind_of(path) == "pte" else ()
    return OpenModel(path, (example, {}), {}, names)


@contextlib.contextmanager
def converted(options: argparse.Namespace) -> Iterator[None]:
    """Compiles another tool's file to a temporary .dgn.

    Inside the block, `options.program` is that .dgn, and `options.source` is the file that the user named.
    """
    options.source = getattr(options, "program", None)
    if not kind_of(options.source):
        yield
        return
    given: dict[str, Any] = {name: getattr(options, name, None) for name in ("target", "qnn_path")}
    if kind_of(options.source) == "onnx":
        given["args"] = open_onnx_model(options.source, options, getattr(options, "inputs", [])).example[0]
    with tempfile.TemporaryDirectory() as folder:
        options.program = Path(folder, options.source.name).with_suffix(".dgn")
        compile(options.source, kernel_libraries=getattr(options, "kernel_library", None), **given).save(
            options.program
        )
        # Reset Linux's peak memory count, or `bench` would report the peak that compiling reached.
        with contextlib.suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        yield
