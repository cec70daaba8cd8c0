"""Compile a model into a .dgn file, and check it against PyTorch."""

import argparse
import math
from pathlib import Path
from typing import Any

from .._core import Error
from ..cautions import warn
from ..compiler.api import compile
from ..compiler.options import resolve_targets
from ..file_kinds import kind_of
from ..runtime.dlc import expect_new_dlcs
from ..runtime.program import Program
from ..tables import format_bytes
from ..text_files import read_text
from . import checkpoints, other_tools
from .calibration import FileCalls, find_files
from .inspect import describe, summarize_variant
from .model_arguments import add_model_arguments, model_options
from .models import OpenModel, names_hub_model, open_model
from .onnx_examples import open_onnx_model
from .outputs import expect_writable, files_read
from .shared import refuse_options, user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "-t",
        "--target",
        action="append",
        help="cpu (the default), a SoC such as SM8650, or SM8650:gpu; may be repeated",
    )
    parser.add_argument(
        "-o", "--output", type=user_path, help="the file to write; by default, the model's name with .dgn"
    )
    parser.add_argument(
        "--min-sqnr",
        type=float,
        metavar="DB",
        help="the SQNR to reach by raising the precision of as few layers as possible (15 if quantized; 0 raises none)",
    )
    parser.add_argument(
        "--context",
        type=int,
        metavar="TOKENS",
        help="a language model's context length (2048), or the longest text that an embedding model takes",
    )
    parser.add_argument(
        "--no-photos", action="store_true", default=None, help="leave out a language model's vision encoder"
    )
    parser.add_argument(
        "--chat-template",
        type=user_path,
        metavar="FILE",
        help="a Jinja template in place of the checkpoint's; an empty file for none",
    )
    parser.add_argument(
        "--adapter",
        dest="adapters",
        action="append",
        metavar="NAME=FOLDER",
        help="a LoRA adapter to choose by name; may be repeated",
    )
    parser.add_argument("--labels", type=user_path, metavar="FILE", help="class names to store, one to a line")
    parser.add_argument(
        "--check",
        choices=["none", "quick", "full"],
        default="quick",
        help="how much to compare with PyTorch; quick (the default) limits emulation to about 10 s",
    )
    parser.add_argument("--no-fallback", action="store_true", help="fail if an operator cannot run on the NPU")
    parser.add_argument(
        "--tune", action="store_true", help="compile the NPU's graphs in several ways; keep the fastest"
    )
    parser.add_argument(
        "--online-prepare",
        action="store_true",
        help="also store the graph, so that other Snapdragons can compile it for their NPUs",
    )
    parser.add_argument(
        "--no-share-weights", action="store_true", help="give each NPU graph its own weights, as the emulator needs"
    )
    parser.add_argument(
        "--dlc", type=user_path, metavar="FOLDER", help="also write DLC files; implies --online-prepare"
    )


def _output_path(options: argparse.Namespace) -> Path:
    source = Path(options.model)
    name = f"{source.resolve().name if names_hub_model(options.model) or source.is_dir() else source.stem}.dgn"
    path: Path = options.output or Path(name)
    path = path / name if path.is_dir() else path
    expect_writable(path, options)
    return path


def _check_dlc_folder(options: argparse.Namespace, targets: list[str], program: Path) -> None:
    if all(name == "cpu" for name in targets):
        raise Error("--dlc needs an NPU or GPU target, such as -t SM8650")
    if options.dlc.is_file() or options.dlc.resolve() == program.resolve():
        raise Error(f"cannot write to {options.dlc}: --dlc takes a folder, and that is a file")
    if program.suffix == ".dlc" and program.resolve().parent == options.dlc.resolve():
        raise Error(f"a DLC file might replace the program {program}; end its name in .dgn")
    expect_new_dlcs(options.dlc, targets, list(files_read(options)))


def _compile(options: argparse.Namespace, targets: list[str] | None) -> Program:
    common: dict[str, Any] = {
        "target": targets,
        "fallback": not options.no_fallback,
        "check": "full" if options.check == "full" else options.check == "quick",
        "share_weights": False if options.no_share_weights else None,
        "tune": options.tune,
        "online_prepare": options.online_prepare or options.dlc is not None,
    }
    if checkpoints.is_checkpoint(options.model):
        common["target"] = targets or "cpu"
        return checkpoints.compile_checkpoint(options, checkpoints.task_of(options.model), **common)
    refuse_options(
        options, ["context", "kv_cache", "chat_template", "adapters", "no_photos"], "is for a language model"
    )
    lines = read_text(options.labels).rstrip().split("\n") if options.labels else []
    labels = {"labels": [line.strip() for line in lines]} if lines else {}
    settings = model_options(options)
    files = options.calibration and find_files(options.calibration)
    if kind_of(options.model) == "onnx":
        opened = open_onnx_model(options.model, options)
        args, kwargs = opened.example
    elif kind_of(options.model):
        args = kwargs = None
        opened = other_tools.open_other(options.model) if files else OpenModel(options.model, None, {})
    else:
        opened = open_model(options.model)
        args, kwargs = opened.example
    program = compile(
        opened.model,
        args,
        kwargs,
        shapes=opened.shapes,
        calibration=files and FileCalls(files, opened),
        min_sqnr=options.min_sqnr,
        metadata={**opened.metadata, **labels},
        **common,
        **settings,
    )
    methods = program.executable.description.signatures.values()
    sizes = [math.prod(method.outputs[0]["type"]["shape"]) for method in methods if method.outputs]
    if lines and len(lines) not in sizes:
        warn(f"{options.labels} has {len(lines)} lines, but the output has {sizes} scores, so `run` names no class.")
    return program


def execute(options: argparse.Namespace) -> dict[str, Any]:
    targets = [name.strip() for given in options.target or [] for name in given.split(",")] or None
    # Check the targets and the output paths first, so that a mistake is reported before a download.
    resolved = [name for name, _ in resolve_targets(targets or "cpu", options.precision)]
    path = _output_path(options)
    if options.dlc:
        _check_dlc_folder(options, resolved, path)
    program = _compile(options, targets)
    program.save(path)
    dlcs = program.save_dlc(options.dlc) if options.dlc else []
    return {**describe(path, program.executable), "dlc": list(map(str, dlcs))}


def render(report: dict[str, Any]) -> str:
    lines = [f"Wrote {report['path']} ({format_bytes(report['bytes'])})"]
    return "\n".join(
        lines
        + [f"  {summarize_variant(variant)}" for variant in report["variants"]]
        + [f"Wrote {path}" for path in report["dlc"]]
    )
