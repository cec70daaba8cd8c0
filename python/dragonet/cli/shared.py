"""Arguments that several commands take."""

import argparse
import dataclasses
import os
from pathlib import Path
from typing import Any

from .._core import Error
from ..file_kinds import kind_of
from ..hub import is_hub_name, load_hub_model


def user_path(text: str) -> Path:
    """A shell leaves the ~ in --output=~/x as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for an unknown user)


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
        type=os.path.expanduser,
        help="a .pt2, .onnx, .pte, context binary or DLC; a timm model on the hub such as timm/resnet18.a1_in1k; "
        "or the checkpoint of a language, speech or embedding model",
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
        type=user_path,
        metavar="PATH",
        help="real inputs, for integers: a folder of photos, .npy or .npz files; a text file for a model of text; "
        "or recordings for a speech model",
    )
    parser.add_argument(
        "--example", type=user_path, metavar="FILE", help="for an .onnx file: a real input, as a photo, .npy or .npz"
    )
    parser.add_argument(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=SIZE,...",
        help="for an .onnx file's free axes: batch=1,length=128 or image=1x3x640x640; may be repeated",
    )
    parser.add_argument("--kv-cache", metavar="TYPE", help="for a language model: fp32, fp16 or int8")
    parser.add_argument(
        "--quick", action="store_true", help="round weights to the nearest step: sooner done, less accurate"
    )
    add_library_arguments(parser)


def refuse_options(options: argparse.Namespace, names: list[str], why: str) -> None:
    if given := [name for name in names if getattr(options, name) not in (None, [])]:
        flag = "adapter" if given[0] == "adapters" else given[0].replace("_", "-")
        raise Error(f"--{flag} {why}")


def model_options(options: argparse.Namespace) -> dict[str, Any]:
    if (options.shape or options.example) and kind_of(options.model) != "onnx":
        raise Error(f"--{'shape' if options.shape else 'example'} is for an .onnx file")
    if wrong := [text for text in options.override if "=" not in text]:
        raise Error(f"--override takes a glob and a precision, such as 'head.*=w8a16', not {wrong[0]!r}")
    overrides = {**dict(text.rsplit("=", 1) for text in options.override), **dict.fromkeys(options.fp32, "fp32")}
    return {
        "precision": options.precision,
        "precision_overrides": overrides,
        "quick": options.quick,
        **library_options(options),
    }


def adapter_sources(options: argparse.Namespace) -> dict[str, str]:
    sources: dict[str, str] = {}
    for text in getattr(options, "adapters", None) or []:
        name, _, source = text.partition("=")
        if not name or not source:
            raise Error(f"--adapter takes a name and a folder, such as legal=out/lora, not {text!r}")
        if name in sources:
            raise Error(f"--adapter names {name!r} twice; give each adapter a name of its own")
        sources[name] = os.path.expanduser(source)  # noqa: PTH111 (pathlib's raises for an unknown user)
    return sources


def names_hub_model(text: str) -> bool:
    # A slip in a path must not start a download.
    return (
        is_hub_name(text)
        and not kind_of(text)
        and not Path(text).exists()
        and (text.startswith("timm/") or not Path(text).parent.exists())
    )


@dataclasses.dataclass(frozen=True)
class OpenModel:
    model: Any
    example: Any  # Arguments and keywords; None for each if it has none.
    metadata: dict[str, Any]
    input_names: tuple[str, ...] = ()
    shapes: list[Any] | None = None


def open_model(text: str) -> OpenModel:
    if names_hub_model(text):
        hub = load_hub_model(text)
        return OpenModel(hub.module, (hub.args, {}), hub.metadata)
    from ..frontends.torch.export import load_pt2
    from ..quiet import quietly

    with quietly():
        program = load_pt2(text)
    return OpenModel(
        program, program.example_inputs or (None, None), {}, tuple(map(str, program.graph_signature.user_inputs))
    )
