"""Arguments that several commands take."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from .._core import Error
from ..hub import is_hub_name, load_hub_model


def add_library_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--qnn-path", metavar="PATH", help="libQnnHtp.so, its folder, or a QNN SDK")
    parser.add_argument(
        "--kernel-library", action="append", metavar="PATH", help="a library of custom kernels; may be repeated"
    )


def library_options(options: argparse.Namespace) -> dict[str, Any]:
    return {"qnn_path": options.qnn_path, "kernel_libraries": options.kernel_library}


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model",
        help="a .pt2, .pte, context binary or DLC; a timm model on the hub such as timm/resnet18.a1_in1k; "
        "or a language model's checkpoint",
    )
    parser.add_argument(
        "--fp32", action="append", default=[], metavar="GLOB", help="keep these modules in fp32, on the CPU"
    )
    parser.add_argument(
        "--precision", help="fp32 (the CPU's default), fp16 (the NPU's), int8, w8a16, w4a16, w4a8, or the GPU's hybrid"
    )
    parser.add_argument(
        "--override",
        action="append",
        default=[],
        metavar="GLOB=PRECISION",
        help="a precision for these modules; may be repeated",
    )
    parser.add_argument(
        "--calibration",
        type=Path,
        metavar="PATH",
        help="real inputs, for integers: a folder of photos, .npy or .npz files, or a language model's text file",
    )
    parser.add_argument("--kv-cache", metavar="TYPE", help="for a language model: fp32, fp16 or int8")
    parser.add_argument(
        "--quick", action="store_true", help="round weights to the nearest step: sooner done, less accurate"
    )
    add_library_arguments(parser)


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    if wrong := [text for text in options.override if "=" not in text]:
        raise Error(f"--override takes a glob and a precision, such as 'head.*=w8a16', not {wrong[0]!r}")
    overrides = {**dict(text.rsplit("=", 1) for text in options.override), **dict.fromkeys(options.fp32, "fp32")}
    return {
        "precision": options.precision,
        "precision_overrides": overrides,
        "quick": options.quick,
        **library_options(options),
    }


def expect_new_output(path: Path, *inputs: Path | None) -> None:
    if path.exists() and any(given and given.exists() and path.samefile(given) for given in inputs):
        raise Error(f"the output {path} would replace an input; choose another")


def names_hub_model(text: str) -> bool:
    # A slip in a path must not start a download.
    return (
        is_hub_name(text) and not Path(text).exists() and (text.startswith("timm/") or not Path(text).parent.exists())
    )


@dataclasses.dataclass(frozen=True)
class OpenModel:
    model: Any
    example: Any  # Arguments and keywords; None for each if it has none.
    metadata: dict[str, Any]


def open_model(text: str) -> OpenModel:
    if names_hub_model(text):
        hub = load_hub_model(text)
        return OpenModel(hub.module, (hub.args, {}), hub.metadata)
    from ..frontend.export import load_pt2
    from ..quiet import quietly

    with quietly():
        program = load_pt2(text)
    return OpenModel(program, program.example_inputs or (None, None), {})


def is_npy(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(6) == b"\x93NUMPY" or path.suffix.lower() in (".npy", ".npz")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None


def read_arrays(path: Path) -> list[npt.NDArray[Any]]:
    """One from a .npy file, and those of a .npz in the order in which they were saved."""
    try:
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return [stored]
        with stored:
            return [np.asarray(stored[name]) for name in stored.files]
    except Exception as error:
        raise Error(f"cannot read {path} as an array of numbers ({error}); write it with numpy.save") from None


def read_input(
    source: Path | npt.NDArray[Any], dtype: str, shape: list[int], metadata: dict[str, Any]
) -> npt.NDArray[Any]:
    if not isinstance(source, Path):
        array = source
    elif is_npy(source):
        array, *others = read_arrays(source) or [np.empty(0)]
        if others:
            raise Error(f"{source} holds {len(others) + 1} arrays; give one file for each input")
    else:
        from ..photos import read_photo

        array = read_photo(source, shape, metadata.get("photo", {}))
    if shape[:1] == [1] and list(array.shape) == shape[1:]:
        array = array[None]
    # NumPy's own defaults are float64 and int64, which is how many files come to be saved.
    if dtype != "bfloat16" and array.dtype.kind == np.dtype(dtype).kind:
        with np.errstate(over="ignore"):
            converted = array.astype(dtype)
        if array.dtype.kind == "f" or np.array_equal(array, converted):
            return converted
    return array


def with_inputs(example: Any, sources: list[Any], metadata: dict[str, Any]) -> Any:
    """The example with each of its tensors replaced by a file's, or by an array."""
    import torch
    from torch.utils import _pytree as pytree

    count = sum(isinstance(leaf, torch.Tensor) for leaf in pytree.tree_leaves(example))
    if count != len(sources):
        raise Error(
            f"the model's example has {count} tensors, but {len(sources)} files or arrays were given; "
            "for calibration, save each call's in order with numpy.savez"
        )
    remaining = iter(sources)

    def replace(tensor: torch.Tensor) -> torch.Tensor:
        source = next(remaining)
        array = read_input(source, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), metadata)
        if array.dtype.kind not in "biuf":
            raise Error(f"{source if isinstance(source, Path) else 'an array'} holds {array.dtype}, not numbers")
        array = array.astype(array.dtype.newbyteorder("="), copy=False)
        return torch.tensor(
            array, dtype=tensor.dtype if array.dtype.kind == "f" and tensor.is_floating_point() else None
        )

    return pytree.tree_map_only(torch.Tensor, replace, example)
