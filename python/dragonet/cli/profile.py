"""Show a .dgn file's time by operator and by PyTorch module."""

import argparse
from typing import Any

from .. import _core
from ..cautions import warn
from ..runtime.profiling import EMULATED, Profile, format_timings, timings_from
from . import on_device
from .calling import add_call_arguments, chosen_method, expect_positive, load_program, made_up_note, read_inputs
from .shared import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "a .npy file or a photo for each input; by default, made-up values")
    parser.add_argument("--runs", type=int, help="how many runs to take the median of (10, or 1 on the emulator)")
    parser.add_argument("--depth", type=int, help="count each module towards its parent at this level of nesting")
    parser.add_argument("--top", type=int, default=20, help="how many rows to show (20)")
    parser.add_argument("--trace", type=user_path, metavar="FILE", help="write a trace that ui.perfetto.dev opens")
    on_device.add_device_arguments(parser)


def _profile_here(options: argparse.Namespace) -> dict[str, Any]:
    program = load_program(options)
    signature = chosen_method(program, options)
    inputs = read_inputs(program, signature, options.inputs) if options.inputs else []
    loaded = program.executable.load()
    method = signature.index if options.method or options.inputs else _core.method_to_profile(loaded)
    report = _core.profile(loaded, method, inputs, options.runs or 0, options.depth)
    for warning in report["warnings"]:
        warn(warning)
    return report


def execute(options: argparse.Namespace) -> dict[str, Any]:
    expect_positive(options, "runs", "depth", "top")
    if on_device.is_remote(options):
        report = on_device.measure("profile", options, *on_device.forwarded(options, "runs", "depth"))
    else:
        report = _profile_here(options)
    # Every run's steps would make the JSON far longer, so they go only into the trace.
    runs = report.pop("runs")
    if options.trace:
        Profile(runs, report["emulated"]).save_trace(options.trace)
    return {**report, "top": options.top}


def render(report: dict[str, Any]) -> str:
    tables = format_timings(timings_from(report["operators"]), timings_from(report["modules"]), report["top"])
    heading = f"The method is {report['method']}."
    return "\n".join(
        [*on_device.where(report), heading, tables, *made_up_note(report), *[EMULATED] * report["emulated"]]
    )
