"""Shows where a program's time goes. The statistics come from src/measure."""

import dataclasses
import json
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _core
from ..output_files import write_report
from ..settings import PathLike
from ..tables import format_table

_MOST_ROWS = 20
EMULATED = "Qualcomm's emulator stood in for the NPU or GPU, and its speed says nothing about a phone's."


@dataclasses.dataclass(frozen=True)
class Timing:
    """The time and the work of one step, or the total of `count` steps.

    `flops` is that of the direct algorithm, so a cheaper one such as Winograd can exceed the processor's peak rate.
    """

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


def timings_from(rows: Sequence[Mapping[str, Any]]) -> list[Timing]:
    """Converts one of the lists in the profiler's report."""
    return [Timing(**{field.name: row[field.name] for field in dataclasses.fields(Timing)}) for row in rows]


class Profile:
    """The timed steps of one or more runs. Printing it gives tables by operator and by module."""

    def __init__(self, runs: Sequence[Sequence[Mapping[str, Any]]], emulated: bool = False) -> None:
        self._runs = runs
        self._summary = _core.summarize_profile(runs, None)
        self.emulated = emulated
        self.steps = timings_from(self._summary["steps"])
        """The steps in order, each with its median time over the runs."""

    @property
    def seconds(self) -> float:
        """The total of the steps' median times."""
        return float(self._summary["seconds"])

    def by_operator(self) -> list[Timing]:
        """Returns the total for each operator and kernel, slowest first."""
        return timings_from(self._summary["operators"])

    def by_module(self, depth: int | None = None) -> list[Timing]:
        """Returns the total for each PyTorch module, slowest first. A fused step counts towards one of its modules.

        With `depth`, each module counts towards its parent at that level of nesting.
        """
        depth = None if depth is None else operator.index(depth)
        return timings_from(_core.summarize_profile(self._runs, depth)["modules"])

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
