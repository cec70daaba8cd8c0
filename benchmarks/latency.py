"""CPU latency, load time and memory, as ratios to the best peer in the same run. See docs/performance.md."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from engines import ENGINES
from report import print_tables

WORKER = Path(__file__).with_name("worker.py")
MODELS = ["resnet18", "mobilenet_v2", "mobilenet_v3_small", "inception_v3", "deeplabv3_resnet50", "vit", "minilm"]
# These are from families that the kernels were not tuned on.
OTHER_MODELS = ["efficientnet_b0", "convnext_tiny", "densenet121", "regnet_y_400mf", "squeezenet1_1"]
IN_FP32_ONLY = {"vit", "minilm"}
# A peer's int8 is timed however inaccurate it is, and the tables show its accuracy.
LEAST_DECIBELS = {"fp32": 70, "int8": 0}
TURN_SECONDS = 0.05


class Worker:
    """One engine's process.

    It is suspended between its turns, so that its threads cannot spin during another engine's.
    """

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.seconds: list[float] = []

    def reply(self) -> Any:
        """Returns the worker's next answer, or None if it has failed."""
        line = self.process.stdout.readline()
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line) if line else None

    def take_turn(self) -> None:
        """Times some runs. The first only warms the caches, unless a run is so long that they do not matter."""
        last = self.seconds[-1] if self.seconds else TURN_SECONDS
        warm_up = int(last < 4 * TURN_SECONDS)
        self.process.send_signal(signal.SIGCONT)
        print(warm_up + max(round(TURN_SECONDS / last), 1), file=self.process.stdin, flush=True)
        self.seconds += self.reply()[warm_up:]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def converted(command: list[str], path: Path, environment: dict[str, str]) -> bool:
    done, log = Path(f"{path}.done"), Path(f"{path}.log")
    if not done.exists() and not log.exists():
        with log.open("w") as output:
            if subprocess.run(command, env=environment, stdout=output, stderr=output, check=False).returncode == 0:
                done.touch()
    return done.exists()


def measure(model: str, precision: str, threads: int, options: argparse.Namespace) -> dict[str, Any]:
    """Returns the median seconds and the first run's figures of each engine that converts the model correctly."""
    # Without QNN_SDK_ROOT, ExecuTorch would download an SDK.
    environment = {"QNN_SDK_ROOT": str(options.cache), **os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    workers, firsts = {}, {}
    with contextlib.ExitStack() as stack:
        for engine in options.engines:
            start = [sys.executable if engine == "dragonet" else str(options.peers), str(WORKER)]
            path = options.cache / f"{model}_{precision}_{engine}"
            if converted([*start, "convert", engine, str(path), model, precision], path, environment):
                worker = Worker([*start, "serve", engine, str(path), str(threads)], environment)
                first = stack.enter_context(contextlib.closing(worker)).reply()
                if first and first["decibels"] >= LEAST_DECIBELS[precision]:
                    workers[engine], firsts[engine] = worker, first
            if engine == "dragonet" and engine not in workers:
                sys.exit(f"Dragonet fails on {model} in {precision}; see {path}.log")
        for _ in range(options.rounds):
            for worker in workers.values():
                worker.take_turn()
    return {
        engine: {**firsts[engine], "seconds": statistics.median(worker.seconds)} for engine, worker in workers.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the Python of an environment with peers.txt")
    parser.add_argument("--models", nargs="+", default=MODELS + OTHER_MODELS, help="as tests/python/zoo.py names them")
    parser.add_argument("--precisions", nargs="+", choices=LEAST_DECIBELS, default=list(LEAST_DECIBELS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cache", type=Path, default=Path("build/benchmark"), help="where converted models are kept")
    parser.add_argument("--keep", action="store_true", help="keep Dragonet's files from the last run too")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    options.cache = options.cache.resolve()
    for path in [] if options.keep else options.cache.glob("*_dragonet*"):
        path.unlink()

    results = [
        {
            "model": model,
            "precision": precision,
            "threads": threads,
            "tuned_on": model in MODELS,
            "engines": measure(model, precision, threads, options),
        }
        for precision in options.precisions
        for model in options.models
        for threads in options.threads
        if precision == "fp32" or model not in IN_FP32_ONLY
    ]
    (options.cache / "results.json").write_text(json.dumps(results, indent=1))
    print_tables(results, options.cache, options.chart)


if __name__ == "__main__":
    main()
