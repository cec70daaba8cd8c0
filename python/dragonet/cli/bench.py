"""Time how long a .dgn file takes to load and to run, and measure its memory."""

import argparse
from typing import Any

from .. import _core
from ..cautions import warn
from ..runtime.profiling import EMULATED
from ..tables import format_bytes, format_table
from . import on_device
from .calling import add_call_arguments, expect_positive, load_program, made_up_note, read_inputs

# These options go to the benchmark in src/measure, which has their defaults.
_AMOUNTS = ("runs", "seconds", "prompt_tokens", "new_tokens")
_TIME_NAMES = {"first_run": "first run", "p90": "90th percentile", "p99": "99th percentile"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "a .npy file or a photo for each input; by default, made-up values")
    parser.add_argument("--runs", type=int, help="how many runs to time after the first (3 for a language model)")
    parser.add_argument("--seconds", type=float, help="how long to keep running, if --runs is not given (3)")
    parser.add_argument("--prompt-tokens", type=int, help="the length of a language model's prompt (256)")
    parser.add_argument("--new-tokens", type=int, help="how many tokens a language model decodes after the first (64)")
    on_device.add_device_arguments(parser)


def execute(options: argparse.Namespace) -> dict[str, Any]:
    expect_positive(options, *_AMOUNTS)
    if on_device.is_remote(options):
        return on_device.measure("bench", options, *on_device.forwarded(options, *_AMOUNTS))
    given = {name: value for name in ("method", *_AMOUNTS) if (value := getattr(options, name)) is not None}
    bench = _core.Bench.start(given)
    program = load_program(options)
    bench.open(program.executable.load())
    inputs = []
    if options.inputs:
        signature = program.executable.description.signature(program.methods[bench.method_for_inputs()])
        inputs = read_inputs(program, signature, options.inputs)
    report = bench.run(inputs)
    for warning in report["warnings"]:
        warn(warning)
    return report


def render(report: dict[str, Any]) -> str:
    rows = [[_TIME_NAMES.get(name, name), f"{seconds * 1000:.2f} ms"] for name, seconds in report["seconds"].items()]
    if "prompt_tokens" in report:
        rows += [
            ["time to first token", f"{report['first_token_seconds'] * 1000:.1f} ms"],
            [f"prefill, {report['prompt_tokens']} tokens", f"{report['prefill_tokens_per_second']:.1f} tokens/s"],
            [f"decode, {report['new_tokens']} tokens", f"{report['decode_tokens_per_second']:.1f} tokens/s"],
        ]
    rows.append(["peak memory", format_bytes(report["peak_bytes"])])
    threads = f"{report['threads']} thread{'s' * (report['threads'] != 1)}"
    runs = f"{report['runs']} run{'s' * (report['runs'] != 1)}"
    heading = f"{runs} on {report['target']}, with {threads} and {report['instruction_set']}"
    table = format_table(["", ""], rows, "  ").partition("\n")[2]
    return "\n".join(
        [*on_device.where(report), heading, table, *made_up_note(report), *[EMULATED] * report["emulated"]]
    )
