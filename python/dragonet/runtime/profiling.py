"""Where a program's time goes."""

import collections
import dataclasses
import json
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from ..output_files import write_report
from ..settings import PathLike
from ..tables import format_table

_MOST_ROWS = 20
EMULATED = "Qualcomm's emulator stood in for the NPU or GPU, and its speed says nothing of a phone's."


@dataclasses.dataclass(frozen=True)
class Timing:
    """One step, or the sum of several. Operations are the plain algorithm's, so a better one can pass the peak."""

    name: str
    seconds: float
    flops: float
    bytes: float
    count: int = 1
    module: str = ""
    kernel: str = ""

    @property
    def gflops_per_second(self) -> float:
        return self.flops / self.seconds / 1e9 if self.seconds else 0

    @property
    def gigabytes_per_second(self) -> float:
        return self.bytes / self.seconds / 1e9 if self.seconds else 0


def _summed(groups: Mapping[str, Sequence[Timing]]) -> list[Timing]:
    totals = [
        Timing(
            name,
            sum(step.seconds for step in steps),
            sum(step.flops for step in steps),
            sum(step.bytes for step in steps),
            len(steps),
        )
        for name, steps in groups.items()
    ]
    return sorted(totals, key=lambda total: -total.seconds)


class Profile:
    """Of several runs. Printing it gives tables."""

    def __init__(self, runs: Sequence[Sequence[Mapping[str, Any]]], emulated: bool = False) -> None:
        self._runs = runs
        self.emulated = emulated
        # A loop may go round more often in one run than in another.
        alike = [run for run in runs if len(run) == len(runs[-1])]
        self.steps = [
            Timing(
                events[0]["op"],
                statistics.median(event["seconds"] for event in events),
                2 * events[0]["multiply_adds"],
                events[0]["bytes"],
                module=events[0]["module"],
                kernel=events[0]["kernel"],
            )
            for events in zip(*alike, strict=True)
        ]
        """In order, each with its median time."""

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def by_operator(self) -> list[Timing]:
        groups = collections.defaultdict(list)
        for step in self.steps:
            groups[step.name + f" ({step.kernel})" * (step.kernel not in ("", step.name))].append(step)
        return _summed(groups)

    def by_module(self, depth: int | None = None) -> list[Timing]:
        """`depth` counts modules towards their parents at that level. A fused step belongs to one of its modules."""
        groups = collections.defaultdict(list)
        for step in self.steps:
            groups[".".join(step.module.split(".")[:depth]) or "(model)"].append(step)
        return _summed(groups)

    def save_trace(self, path: PathLike) -> None:
        """Writes every run in the Trace Event format, which ui.perfetto.dev opens."""
        events = []
        offset = 0.0
        for index, run in enumerate(filter(None, self._runs)):
            length = run[-1]["start"] + run[-1]["seconds"]
            events.append(_slice(f"run {index}" + " (emulated)" * self.emulated, "run", offset, length + 1e-6, {}))
            for event in run:
                details = {key: event[key] for key in ("module", "kernel", "multiply_adds", "bytes")}
                name = f"{event['op']} {event['module']}".strip()
                events.append(_slice(name, event["backend"], offset + event["start"], event["seconds"], details))
            offset += length + 1e-5
        write_report(path, json.dumps({"traceEvents": events}))

    def __str__(self) -> str:
        return format_timings(self.by_operator(), self.by_module(), _MOST_ROWS) + f"\n{EMULATED}" * self.emulated


def _slice(name: str, category: str, start: float, seconds: float, details: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": name,
        "cat": category,
        "ph": "X",
        "ts": start * 1e6,
        "dur": seconds * 1e6,
        "pid": 1,
        "tid": 1,
        "args": details,
    }


def format_timings(operators: Sequence[Timing], modules: Sequence[Timing], most: int) -> str:
    total = sum(timing.seconds for timing in operators)

    def table(title: str, timings: Sequence[Timing]) -> str:
        rows = [
            [
                timing.name,
                timing.count,
                f"{timing.seconds * 1000:.3f}",
                f"{timing.seconds / (total or 1):.1%}",
                f"{timing.gflops_per_second:.1f}",
                f"{timing.gigabytes_per_second:.1f}",
            ]
            for timing in timings[:most]
        ]
        text = format_table([title, "steps", "ms", "share", "GFLOP/s", "GB/s"], rows)
        return text + f"\nand {len(timings) - most} more" * (len(timings) > most)

    return (
        f"{table('operator', operators)}\n\n{table('module', modules)}\n\nThe steps take {total * 1000:.2f} ms in all."
    )
