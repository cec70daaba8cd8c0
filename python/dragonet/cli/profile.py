"""Show a .dgn file's time by operator and by PyTorch module."""

import argparse
import dataclasses
from typing import Any

from ..runtime.profiling import EMULATED, Profile, Timing, format_timings
from . import on_device
from .calling import (
    add_call_arguments,
    expect_positive,
    find_method,
    inputs_to_time,
    load_program,
    made_up_note,
)
from .shared import user_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "a .npy file or a photo for each input; by default, made-up values")
    parser.add_argument("--runs", type=int, help="how many runs to take the median of (10, or 1 on the emulator)")
    parser.add_argument("--depth", type=int, help="add modules up at this level of nesting")
    parser.add_argument("--top", type=int, default=20, help="how many rows to show (20)")
    parser.add_argument("--trace", type=user_path, metavar="FILE", help="write a trace that ui.perfetto.dev opens")
    on_device.add_device_arguments(parser)


def _rows(timings: list[Timing]) -> list[dict[str, Any]]:
    return [
        {
            **dataclasses.asdict(timing),
            "gflops_per_second": timing.gflops_per_second,
            "gigabytes_per_second": timing.gigabytes_per_second,
        }
        for timing in timings
    ]


def _profile_here(options: argparse.Namespace) -> tuple[dict[str, Any], Profile]:
    program = load_program(options)
    index, method = find_method(program, options)
    profile = program._profile(index, inputs_to_time(program, method, options.inputs), options.runs)
    made_up = bool(method["inputs"]) and not options.inputs
    return {"target": program.target, "emulated": program.emulated, "made_up_inputs": made_up}, profile


def _profile_on_device(options: argparse.Namespace) -> tuple[dict[str, Any], Profile]:
    report = on_device.measure("profile", options, *on_device.forwarded(options, "runs"))
    return report, Profile(report.pop("runs"))


def execute(options: argparse.Namespace) -> dict[str, Any]:
    expect_positive(options, "runs", "depth", "top")
    report, profile = _profile_on_device(options) if on_device.is_remote(options) else _profile_here(options)
    if options.trace:
        profile.save_trace(options.trace)
    return {
        **report,
        "seconds": profile.seconds,
        "operators": _rows(profile.by_operator()),
        "modules": _rows(profile.by_module(options.depth)),
        "steps": _rows(profile.steps),
        "top": options.top,
    }


def render(report: dict[str, Any]) -> str:
    operators, modules = (
        [Timing(**{field.name: row[field.name] for field in dataclasses.fields(Timing)}) for row in report[key]]
        for key in ("operators", "modules")
    )
    tables = format_timings(operators, modules, report["top"])
    return "\n".join([*on_device.where(report), tables, *made_up_note(report), *[EMULATED] * report["emulated"]])
