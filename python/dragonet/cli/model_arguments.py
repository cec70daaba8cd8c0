"""The arguments that `compile` and `compare` share, which name a model and its precision."""

import argparse
import os
from typing import Any

from .._core import Error
from ..file_kinds import kind_of
from .shared import add_library_arguments, library_options, user_path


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
        help="real inputs for quantization: a folder of photos, .npy or .npz files; a text file for a text model; "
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
        help="sizes for an .onnx file's dynamic axes: batch=1,length=128 or image=1x3x640x640; may be repeated",
    )
    parser.add_argument("--kv-cache", metavar="TYPE", help="a language model's KV cache: fp32, fp16 or int8")
    parser.add_argument(
        "--quick", action="store_true", help="round weights to nearest instead of using GPTQ: faster, less accurate"
    )
    add_library_arguments(parser)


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
