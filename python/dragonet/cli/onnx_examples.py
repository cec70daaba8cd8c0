"""Example inputs for an .onnx file, which holds none: from the user's files, or made up for the shapes named."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._core import Error
from .calibration import FileCalls, find_files
from .input_files import with_inputs
from .models import OpenModel

_ARRAYS = (".npy", ".npz")


def _named_sizes(text: str) -> dict[str, list[int]]:
    entries = [re.fullmatch(r"\s*(.+)=(\d{1,11}(?:x\d{1,11})*)\s*", entry) for entry in text.split(",")]
    if not all(entries):
        raise Error(
            f"--shape takes axes or inputs with their sizes, such as batch=1 or image=1x3x640x640, not {text!r}"
        )
    return {entry[1]: [int(size) for size in entry[2].split("x")] for entry in entries if entry}


def _shapes(ports: Sequence[Any], text: str) -> list[list[int]]:
    named = _named_sizes(text)
    described = ", ".join(f"{port.name} {port.describe_shape()}" for port in ports)
    if unknown := set(named) - {name for port in ports for name in (port.name, *(port.shape or ()))}:
        raise Error(f"--shape names {min(unknown)!r}, which is not an input or a dynamic axis of {described}")
    shapes: list[Any] = []
    for port in ports:
        by_axis = [named[size][0] if len(named.get(size, ())) == 1 else size for size in port.shape or ()]
        shape = named.get(port.name, ["..."] if port.shape is None else by_axis)
        if not all(isinstance(size, int) for size in shape) or not port.fits(shape):
            raise Error(f"--shape {text} gives no sizes that fit the input {port.name} {port.describe_shape()}")
        shapes.append(shape)
    return shapes


def open_onnx_model(path: str, options: argparse.Namespace, files: Sequence[Path] = ()) -> OpenModel:
    """Opens an .onnx file with an example.

    That comes from `files`, one for each input, or else from --example or the first calibration file.
    """
    from ..frontends.onnx.inputs import Inputs
    from ..frontends.onnx.model import expect_supported
    from ..frontends.onnx.reading import open_onnx

    file = open_onnx(path)
    expect_supported(file)
    inputs = Inputs(file)
    listed = [tuple(inputs.made_up(_shapes(inputs.ports, text))) for text in getattr(options, "shape", [])]
    example, calibration = getattr(options, "example", None), getattr(options, "calibration", None)
    calls = [] if files else [example] if example else find_files(calibration)[:1] if calibration else []
    given = [*files, *calls]
    # An array brings its shape. A photo is resized to fit, so every axis but the batch must have a fixed size.
    takes_photo = any(own.suffix.lower() not in _ARRAYS for own in given)
    is_open = any(isinstance(size, str) for port in inputs.ports for size in (port.shape or ["", ""])[1:])
    if not listed and (not given or (takes_photo and is_open)):
        option = "Name their sizes, as in --shape batch=1,length=128, or give real inputs with --example FILE.npz."
        inputs.expect_fixed(
            option if hasattr(options, "shape") else "Give .npy files, or first use `dragonet compile --shape`."
        )
    ones = [[size if isinstance(size, int) else 1 for size in port.shape or ()] for port in inputs.ports]
    template = listed[0] if listed else tuple(inputs.made_up(ones))
    opened = OpenModel(path, (template, {}), {}, tuple(inputs.names), listed or None)
    if not given:
        return OpenModel(path, (None, None), {}, opened.input_names, opened.shapes)
    call = with_inputs(opened.example, list(files), {}) if files else next(iter(FileCalls(calls, opened))).call
    return OpenModel(path, call, {}, opened.input_names, opened.shapes)
