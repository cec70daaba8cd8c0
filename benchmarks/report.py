"""The tables and the chart of docs/performance.md, from latency.py's results."""

import collections
import statistics
from pathlib import Path
from typing import Any

import numpy as np
import torch

import dragonet

Result = dict[str, Any]
NAMES = {"executorch": "ExecuTorch", "onnxruntime": "ONNX Runtime", "ncnn": "ncnn"}


def peak_operations(precision: str, cache: Path) -> float:
    """Returns the most operations a second that Dragonet reaches on one thread, on a matmul that fits in the caches."""
    x, path = torch.randn(96, 1024), cache / "product.dgn"
    dragonet.compile(torch.nn.Linear(1024, 1024), (x,), precision=precision, calibration=[(x,)], quick=True).save(path)
    program = dragonet.load(path, threads=1)
    return 1e9 * max(program.profile((x,)).steps[0].gflops_per_second for _ in range(200))


def operations(path: Path) -> float:
    _, *inputs = np.load(f"{path}.npz").values()
    return sum(step.flops for step in dragonet.load(path).profile(inputs, runs=1).steps)


def best_peer(result: Result, field: str) -> tuple[str, float]:
    peers = {name: own[field] for name, own in result["engines"].items() if name != "dragonet"}
    return min(peers.items(), key=lambda peer: peer[1], default=("", float("nan")))


def ratio(result: Result, field: str = "seconds") -> float:
    return result["engines"]["dragonet"][field] / best_peer(result, field)[1]


def _row(by_threads: list[Result], cache: Path, peak: float) -> list[str]:
    first = by_threads[0]
    own = first["engines"]["dragonet"]
    peer, seconds = best_peer(first, "seconds")
    share = (
        operations(cache / f"{first['model']}_{first['precision']}_dragonet") / own["seconds"] / peak / first["threads"]
    )
    decibels = max((other["decibels"] for name, other in first["engines"].items() if name != "dragonet"), default=0)
    return [
        first["model"] if first["tuned_on"] else f"*{first['model']}*",
        f"{own['seconds'] * 1000:.1f} ms",
        f"{seconds * 1000:.1f} ms, {NAMES.get(peer, 'none')}",
        *(f"**{ratio(result):.2f}**" for result in by_threads),
        f"{share:.0%}",
        f"{own['decibels']:.0f} / {decibels:.0f} dB",
        f"{ratio(first, 'ready'):.2f}",
        f"{ratio(first, 'bytes'):.2f}",
    ]


def print_tables(results: list[Result], cache: Path, chart: Path | None) -> None:
    groups: dict[str, dict[str, list[Result]]] = collections.defaultdict(lambda: collections.defaultdict(list))
    for result in results:
        groups[result["precision"]][result["model"]].append(result)
    for precision, models in groups.items():
        peak = peak_operations(precision, cache)
        counts = [result["threads"] for result in next(iter(models.values()))]
        ratios = [f"Ratio, {count} thread{'s' * (count > 1)}" for count in counts]
        headings = [
            precision,
            "Dragonet",
            "Best peer",
            *ratios,
            f"Of {peak / 1e9:.0f} GOP/s",
            "SQNR / best peer's",
            "Load",
            "Memory",
        ]
        rows = [headings, ["---"] * len(headings)]
        for tuned_on in (True, False):
            chosen = [own for own in models.values() if own[0]["tuned_on"] == tuned_on]
            rows += [_row(own, cache, peak) for own in chosen]
            means = [f"**{statistics.geometric_mean(map(ratio, column)):.2f}**" for column in zip(*chosen, strict=True)]
            rows += [["Geometric mean", "", "", *means, "", "", "", ""]] * bool(chosen)
        print("".join(f"| {' | '.join(row)} |\n" for row in rows))
    if chart:
        chart.write_text(draw(groups))


def draw(groups: dict[str, dict[str, list[Result]]]) -> str:
    """Returns an SVG with a panel for each precision, with a bar for each model and count of threads."""
    left, unit, pitch = 150, 220, 24
    models = list(dict.fromkeys(model for own in groups.values() for model in own))
    bottom = 40 + pitch * len(models)
    parts = [
        f'<text x="{left - 8}" y="{55 + pitch * i}" text-anchor="end">{model}</text>' for i, model in enumerate(models)
    ]
    for precision, own in groups.items():
        parts.append(f'<text x="{left}" y="24" font-weight="bold">{precision}: time over the best peer\'s</text>')
        for model, results in own.items():
            for i, (result, colour) in enumerate(zip(results, ("#0072b2", "#56b4e9"), strict=False)):
                top, width = 42 + pitch * models.index(model) + 10 * i, min(ratio(result), 1.5) * unit
                parts.append(f'<rect x="{left}" y="{top}" width="{width:.0f}" height="9" fill="{colour}"/>')
                parts.append(f'<text x="{left + width + 4:.0f}" y="{top + 8}" font-size="9">{ratio(result):.2f}</text>')
        parts.append(f'<path d="M{left + unit} 36V{bottom}" stroke="#d55e00"/>')
        parts.append(f'<text x="{left + unit}" y="{bottom + 14}" text-anchor="middle">best peer</text>')
        left += round(1.7 * unit)
    parts.append(f'<text x="150" y="{bottom + 32}">Dark: 1 thread. Light: 2 threads. Shorter is faster.</text>')
    frame = f'width="{left}" height="{bottom + 44}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {frame} font-family="sans-serif" font-size="12">'
    return "\n".join([head, f'<rect {frame} fill="white"/>', *parts, "</svg>\n"])
