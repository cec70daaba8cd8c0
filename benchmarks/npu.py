"""The NPU's cycles and DDR traffic as Qualcomm's compiler estimates them, beside the peers'. See docs/npu-speed.md."""

import argparse
import importlib.util
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from npu_engines import ENGINES

HERE = Path(__file__).resolve().parent
MODELS = [
    *("resnet18", "mobilenet_v2", "mobilenet_v3_small", "inception_v3", "inception_v4", "deeplabv3_resnet50"),
    *("vit", "minilm"),
]
OTHER_FAMILIES = [
    *("efficientnet_b0", "convnext_tiny", "densenet121", "regnet_y_400mf", "squeezenet1_1", "shufflenet_v2_x1_0"),
]
# For each table: its precision, its SoC, what it counts, and in what unit. Phones' SoCs give no cycles.
TABLES = {
    "int8": ("int8", "SA8255", "cycles", 1e3),
    "fp16": ("fp16", "SA8255", "cycles", 1e3),
    "ddr": ("int8", "SM8650", "ddr_bytes", 1e3),
    "others": ("int8", "SA8255", "cycles", 1e3),
}


def build_probe(cache: Path) -> dict[str, str]:
    """Makes an SDK's folder whose HTP library is the probe, and returns the environment that uses it."""
    packaged = Path(importlib.util.find_spec("onnxruntime_qnn").origin).parent
    folder = cache / "sdk/lib/x86_64-linux-clang"
    folder.mkdir(parents=True, exist_ok=True)
    probe = folder / "libQnnHtp.so"
    if not probe.exists():
        flags = ["-std=c++20", "-shared", "-fPIC", "-Wl,-z,nodelete,-soname,libQnnHtp.so", f"-I{HERE.parent / 'src'}"]
        subprocess.run(["c++", *flags, HERE / "npu_probe.cpp", "-o", probe], check=True)
        (folder / "libQnnSystem.so").symlink_to(packaged / "libQnnSystem.so")
    return {
        **os.environ,
        "ORT_DISABLE_TELEMETRY": "1",
        "QNN_SDK_ROOT": str(cache / "sdk"),
        "LD_LIBRARY_PATH": f"{folder}:{packaged}",
        "PROBE_LIBRARY": str(packaged / probe.name),
    }


def measure(engine: str, model: str, table: str, options: argparse.Namespace) -> dict[str, Any] | None:
    """Returns the count summed over the graphs that the engine compiled, with the engine's own report.

    Returns None if it failed.
    """
    precision, soc, counted, unit = TABLES[table]
    log = options.cache / f"{model}_{table}_{engine}.jsonl"
    if not log.exists():
        python = sys.executable if engine == "dragonet" else options.peers
        with log.with_suffix(".log").open("w") as output:
            command = [python, HERE / "npu_engines.py", engine, model, precision, soc]
            environment = {**options.environment, "PROBE_LOG": str(log)}
            subprocess.run(command, env=environment, stdout=output, stderr=output, check=False)
        log.touch()
    *graphs, facts = [json.loads(line) for line in log.read_text().splitlines()] or [{}]
    if not graphs or "whole" not in facts:
        return None
    return {"count": sum(graph[counted] for graph in graphs) / unit, **facts}


def print_table(table: str, options: argparse.Namespace) -> None:
    precision, soc, counted, _ = TABLES[table]
    print(f"\n{precision} on {soc}, thousands of {counted}; * marks a model that is partly on the CPU\n")
    print(
        "| Model | " + " | ".join(options.engines) + " | Ratio | SQNR |\n" + "|---" * (len(options.engines) + 3) + "|"
    )
    ratios = []
    for model in options.models or (OTHER_FAMILIES if table == "others" else MODELS):
        results = {engine: measure(engine, model, table, options) for engine in options.engines}
        cells = [f"{r['count']:,.0f}{'' if r['whole'] else '*'}" if r else "fails" for r in results.values()]
        ours = results.pop("dragonet", None)
        peers = [result["count"] for result in results.values() if result]
        ratios += [ours["count"] / min(peers)] if ours and peers else []
        cells.append(f"{ratios[-1]:.2f}" if ours and peers else "")
        cells.append(f"{ours['decibels']:.1f} dB" if ours and "decibels" in ours else "")
        print(f"| {model} | {' | '.join(cells)} |", flush=True)
    if ratios:
        print(f"| Geometric mean {'| ' * len(options.engines)}| {statistics.geometric_mean(ratios):.2f} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the Python of an environment with peers.txt")
    parser.add_argument("--models", nargs="+", help="as tests/python/zoo.py names them")
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--cache", type=Path, default=Path("build/benchmark/npu"), help="where the counts are kept")
    parser.add_argument("--keep", action="store_true", help="keep Dragonet's counts from the last run too")
    options = parser.parse_args()
    options.cache = options.cache.resolve()
    options.environment = build_probe(options.cache)
    for path in [] if options.keep else options.cache.glob("*_dragonet.*"):
        path.unlink()
    for table in options.tables:
        print_table(table, options)


if __name__ == "__main__":
    main()
