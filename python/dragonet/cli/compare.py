"""Compare a model with PyTorch or ONNX Runtime layer by layer, and name the first module that diverges."""

import argparse
import dataclasses
from typing import Any

from ..cautions import warn
from ..compiler.comparing import Comparison, Layer, compare
from ..file_kinds import kind_of
from . import checkpoints, language_models
from .calibration import FileCalls, find_files
from .input_files import with_inputs
from .input_order import warn_of_swap
from .model_arguments import add_model_arguments, model_options
from .models import names_hub_model, open_model
from .onnx_examples import open_onnx_model
from .shared import refuse_options, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "files",
        type=user_path,
        nargs="*",
        help="the model's .dgn, if you have one; then a .npy file or a photo for each input, in place of the example; "
        "or for a language model, a text file",
    )
    parser.add_argument("-t", "--target", help="cpu or a SoC; by default the .dgn's, or cpu")
    parser.add_argument(
        "--min-sqnr",
        type=float,
        metavar="DB",
        help="the SQNR below which a layer diverges (70 in fp32, 30 in fp16, 10 if quantized)",
    )
    parser.add_argument(
        "--tokens", type=int, help="for a language model: how many tokens to compare (2048, or 256 if emulated)"
    )
    parser.add_argument("--html", type=user_path, metavar="FILE", help="also write an HTML page with a chart")


def execute(options: argparse.Namespace) -> dict[str, Any]:
    if checkpoints.is_checkpoint(options.model):
        return language_models.compare(options)
    refuse_options(options, ["tokens", "kv_cache"], "is for a language model")
    files = list(options.files)
    page = options.html
    program = files.pop(0) if files and files[0].suffix.lower() == ".dgn" else None
    settings = model_options(options)
    calibration = options.calibration and find_files(options.calibration)
    is_onnx = kind_of(options.model) == "onnx"
    opened = open_onnx_model(options.model, options, files) if is_onnx else open_model(options.model)
    calls = calibration and FileCalls(calibration, opened)
    call = with_inputs(opened.example, files, opened.metadata) if files else opened.example
    if opened.shapes and call[0] is None:
        call = opened.shapes[0], {}
    if calls and not files and not options.example:
        # The example is often noise, which falls outside the calibrated ranges, so a calibration input is used.
        call = next(iter(calls)).call
    elif names_hub_model(options.model) and not files:
        warn("No input was given, so the model is compared on noise. Give a photo or a .npy file.")
    if len(files) > 1:
        warn_of_swap(files, opened.input_names)
    result = compare(
        opened.model,
        *call,
        program=program,
        target=options.target,
        min_sqnr=options.min_sqnr,
        calibration=calls,
        **settings,
    )
    if page:
        result.save_html(page)
    first = result.first_divergence
    return {**dataclasses.asdict(result), "first_divergence": first and dataclasses.asdict(first), "ok": result.agrees}


def render(report: dict[str, Any]) -> str:
    if "perplexity" in report:
        return language_models.render_comparison(report)
    layers = [Layer(**layer) for layer in report["layers"]]
    return str(Comparison(report["target"], report["min_sqnr"], layers, report["output_sqnr_db"], report["note"]))
