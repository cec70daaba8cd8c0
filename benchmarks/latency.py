"""CPU latency in fp32, as a ratio to the fastest peer in the same run. See README.md here."""

import argparse
import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
from pathlib import Path

from engines import ENGINES

WORKER = Path(__file__).with_name("worker.py")
LEAST_DECIBELS = 80
WARM_UP_RUNS = 2
TIMED_RUNS = 5


class Worker:
    """It is stopped between its turns, so that its threads cannot spin through another engine's."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self.decibels = self._reply()
        self.seconds: list[float] = []

    def _reply(self) -> float | list[float]:
        line = self.process.stdout.readline()
        if not line:
            sys.exit(f"{' '.join(self.process.args)} failed; run it to see why")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def take_turn(self) -> None:
        self.process.send_signal(signal.SIGCONT)
        print(WARM_UP_RUNS + TIMED_RUNS, file=self.process.stdin, flush=True)
        self.seconds += self._reply()[WARM_UP_RUNS:]

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def measure(model: str, threads: int, options: argparse.Namespace) -> dict[str, float]:
    """Each engine's median, in milliseconds."""
    # Without an SDK's place, ExecuTorch would download one.
    environment = {"QNN_SDK_ROOT": str(options.cache), **os.environ, "ORT_DISABLE_TELEMETRY": "1"}
    with contextlib.ExitStack() as stack:
        workers = {}
        for engine in options.engines:
            python = sys.executable if engine == "dragonet" else str(options.peers)
            path = options.cache / f"{model}_{engine}"
            done = path.with_suffix(".done")
            # Dragonet's file is what changes between runs of this script.
            if not done.exists() or (engine == "dragonet" and threads == options.threads[0]):
                result = subprocess.run(
                    [python, WORKER, "convert", engine, path, model],
                    env=environment,
                    capture_output=True,
                    text=True,
                    check=False,
                )
                if result.returncode:
                    sys.exit(f"{engine} cannot convert {model}:\n{result.stderr[-2000:]}")
                done.touch()
            command = [python, str(WORKER), "serve", engine, str(path), str(threads)]
            workers[engine] = stack.enter_context(contextlib.closing(Worker(command, environment)))
            if not workers[engine].decibels >= LEAST_DECIBELS:
                sys.exit(f"{engine} gives {workers[engine].decibels:.0f} dB on {model}, so its time would mean nothing")
        for _ in range(options.rounds):
            for worker in workers.values():
                worker.take_turn()
        return {engine: 1000 * statistics.median(worker.seconds) for engine, worker in workers.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, required=True, help="the Python of an environment with peers.txt")
    parser.add_argument(
        "--models", nargs="+", default=["resnet18", "mobilenet_v2"], help="as tests/python/zoo.py names them"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--cache", type=Path, default=Path("build/benchmark"), help="where converted models are kept")
    options = parser.parse_args()
    options.cache.mkdir(parents=True, exist_ok=True)
    options.cache = options.cache.resolve()

    print(f"| Model | Threads | {' | '.join(options.engines)} | Ratio to the best peer |")
    print("|---" * (len(options.engines) + 3) + "|")
    for model in options.models:
        for threads in options.threads:
            times = measure(model, threads, options)
            peers = [time for engine, time in times.items() if engine != "dragonet"]
            ratio = f"{times['dragonet'] / min(peers):.2f}" if peers and "dragonet" in times else ""
            print(
                f"| {model} | {threads} | {' | '.join(f'{time:.1f} ms' for time in times.values())} | {ratio} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
