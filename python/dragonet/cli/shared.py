"""Arguments that several commands take."""

import argparse
import os
from pathlib import Path
from typing import Any

from .._core import Error


def user_path(text: str) -> Path:
    """Expands ~, which a shell does not do in --output=~/x."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for an unknown user)


def add_library_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--qnn-path", metavar="PATH", help="libQnnHtp.so, its folder, or a QNN SDK")
    parser.add_argument(
        "--kernel-library", action="append", metavar="PATH", help="a library of custom kernels; may be repeated"
    )


def library_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"qnn_path": options.qnn_path, "kernel_libraries": options.kernel_library}


def refuse_options(options: argparse.Namespace, names: list[str], why: str) -> None:
    if given := [name for name in names if getattr(options, name) not in (None, [])]:
        flag = "adapter" if given[0] == "adapters" else given[0].replace("_", "-")
        raise Error(f"--{flag} {why}")
