"""Time loading a .dgn file and running it, and measure its memory."""

import argparse
import contextlib
import time
from pathlib import Path
from typing import Any

import numpy as np

from .. import _core, llm
from .._core import Error
from ..cautions import warn
from ..runtime.profiling import EMULATED
from ..runtime.program import Program
from ..tables import format_bytes, format_table
from . import language_models, on_device
from .calling import add_call_arguments, expect_positive, find_method, inputs_to_time, load_program, made_up_note
from .shared import refuse_options

_LEAST_RUNS = 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_call_arguments(parser, "a .npy file or a photo for each input; by default, made-up values")
    parser.add_argument("--runs", type=int, help="how many runs to time after the first")
    parser.add_argument("--seconds", type=float, default=3, help="without --runs, for about how long (3)")
    parser.add_argument("--prompt-tokens", type=int, help="for a language model (256)")
    parser.add_argument("--new-tokens", type=int, help="for a language model (64)")
    on_device.add_device_arguments(parser)


def _memory(field: str) -> int:
    """Linux's count of this process's resident bytes, or 0."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith(field):
                return int(line.split()[1]) * 1024
    return 0


def _time_method(program: Program, session: _core.Session, options: argparse.Namespace) -> tuple[int, dict[str, float]]:
    index, method = find_method(program, options)
    inputs = inputs_to_time(program, method, options.inputs)

    def timed_run() -> float:
        # Each run then does the same work, and a cache never fills.
        session.reset()
        start = time.perf_counter()
        session.run(index, inputs, {})
        return time.perf_counter() - start

    first, times = timed_run(), [timed_run()]
    deadline = time.perf_counter() + options.seconds
    while len(times) < (options.runs or _LEAST_RUNS) or (not options.runs and time.perf_counter() < deadline):
        times.append(timed_run())
    if reason := session.fallback_reason():
        warn(f"These times include a run on the CPU, as {reason}.")
    median, p90, p99 = (float(value) for value in np.percentile(times, [50, 90, 99]))
    return len(times), {"first_run": first, "median": median, "p90": p90, "p99": p99, "slowest": max(times)}


def _time_on_device(options: argparse.Namespace) -> dict[str, Any]:
    more = on_device.forwarded(options, "runs" if options.runs else "seconds", "prompt_tokens", "new_tokens")
    return on_device.measure("bench", options, *more)


def execute(options: argparse.Namespace) -> dict[str, Any]:
    expect_positive(options, "runs", "seconds")
    if on_device.is_remote(options):
        return _time_on_device(options)
    before = _memory("VmRSS")
    started = time.perf_counter()
    program = load_program(options)
    if (task := program._description["task"]) and task["name"] == "speech" and not options.method:
        raise Error("bench times one method of a speech model; give --method encode, or time `dragonet transcribe`")
    if program._description["language_model"] and not options.method:
        model = llm.LanguageModel(program)
        model.logits([])
        seconds = {"load": time.perf_counter() - started}
        measured = language_models.bench(model, options)
    else:
        refuse_options(options, ["prompt_tokens", "new_tokens"], "is for a language model")
        session = program._session()
        seconds = {"load": time.perf_counter() - started}
        runs, times = _time_method(program, session, options)
        made_up = bool(find_method(program, options)[1]["inputs"]) and not options.inputs
        measured, seconds = {"runs": runs, "made_up_inputs": made_up}, seconds | times
    return {
        "target": program.target,
        "emulated": program.emulated,
        "threads": program._settings["threads"],
        "instruction_set": _core.cpu_isa(),
        **measured,
        "seconds": seconds,
        "peak_bytes": max(_memory("VmHWM") - before, 0),
    }


def render(report: dict[str, Any]) -> str:
    names = {"first_run": "first run", "p90": "90th percentile", "p99": "99th percentile"}
    rows = [[names.get(name, name), f"{seconds * 1000:.2f} ms"] for name, seconds in report["seconds"].items()]
    rows += language_models.bench_rows(report) if "prompt_tokens" in report else []
    rows.append(["peak memory", format_bytes(report["peak_bytes"])])
    threads = f"{report['threads']} thread{'s' * (report['threads'] != 1)}"
    heading = f"{report['runs']} runs on {report['target']}, with {threads} and {report['instruction_set']}"
    table = format_table(["", ""], rows, "  ").partition("\n")[2]
    return "\n".join(
        [*on_device.where(report), heading, table, *made_up_note(report), *[EMULATED] * report["emulated"]]
    )
