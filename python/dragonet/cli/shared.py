"""Arguments that several commands take."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error
from ..hub import HubModel, is_hub_name, load_hub_model


def add_library_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--qnn-path", metavar="PATH", help="libQnnHtp.so, its folder, or a QNN SDK")
    parser.add_argument(
        "--kernel-library", action="append", metavar="PATH", help="a library of custom kernels; may be repeated"
    )


def library_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"qnn_path": options.qnn_path, "kernel_libraries": options.kernel_library}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a .pt2 file, or a timm model on the hub such as timm/resnet18.a1_in1k")
    parser.add_argument(
        "--fp32", action="append", default=[], metavar="GLOB", help="keep these modules in fp32, on the CPU"
    )
    add_library_arguments(parser)


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"precision_overrides": dict.fromkeys(options.fp32, "fp32"), **library_options(options)}


def names_hub_model(text: str) -> bool:
    # A slip in a path must not start a download.
    return (
        is_hub_name(text) and not Path(text).exists() and (text.startswith("timm/") or not Path(text).parent.exists())
    )


def open_model(text: str) -> tuple[Any, HubModel | None]:
    hub = load_hub_model(text) if names_hub_model(text) else None
    return (hub.module if hub else text), hub


def is_npy(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(6) == b"\x93NUMPY" or path.suffix.lower() in (".npy", ".npz")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def read_array(path: Path) -> npt.NDArray[Any]:
    try:
        array = np.load(path, allow_pickle=False)
        if not isinstance(array, np.ndarray):
            with array:
                if len(array.files) != 1:
                    raise Error(f"{path} holds {len(array.files)} arrays; give one file for each input")
                array = array[array.files[0]]
    except Exception as error:
        if isinstance(error, Error):
            raise
        raise Error(f"cannot read {path} as an array of numbers ({error}); write it with numpy.save") from None
    return np.asarray(array)
