"""Checks an output path before the slow work starts, so that a mistake in it is reported at once."""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path

from .._core import Error
from ..file_kinds import files_of, kind_of
from ..hub import cached_folder
from ..output_files import expect_new_output
from .calibration import find_files
from .model_arguments import adapter_sources
from .models import names_hub_model


def _named(options: argparse.Namespace, *names: str) -> Iterator[Path]:
    for name in names:
        given = getattr(options, name, None) or []
        yield from (Path(os.path.expanduser(one)) for one in (given if isinstance(given, list) else [given]))  # noqa: PTH111 (pathlib's raises for an unknown user)


def files_read(options: argparse.Namespace) -> Iterator[Path]:
    """Yields every file that the command will read. A folder among them is a checkpoint."""
    for path in _named(options, "model", "program"):
        yield from files_of(path)
        if kind_of(path) == "onnx":
            from ..frontends.onnx.reading import external_data_files

            yield from external_data_files(path)
    if names_hub_model(getattr(options, "model", "")):
        yield cached_folder(options.model)
    for source in adapter_sources(options).values():
        yield cached_folder(source) if names_hub_model(source) else Path(source)
    yield from _named(options, "inputs", "files", "example", "labels", "chat_template", "kernel_library", "runner")
    for path in _named(options, "calibration"):
        yield from find_files(path) if path.is_dir() else [path]
    for path in _named(options, "qnn_path"):
        yield from path.rglob("libQnn*.so") if path.is_dir() else [path]


def expect_writable(path: Path, options: argparse.Namespace) -> None:
    """Checks that `path` can be written.

    A file is written through a temporary one beside it, so its folder must be writable too; that does not apply to a
    device or a pipe.
    """
    try:
        if path.is_char_device() or path.is_fifo():
            return
        if path.is_dir():
            raise Error(f"cannot write {path}: it is a folder; give a file")
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None
    expect_new_output(path, files_read(options))
    folder = Path(os.path.realpath(path)).parent if path.is_symlink() else path.parent
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise Error(f"cannot write {path}: {folder} is not a folder that you can write to")
