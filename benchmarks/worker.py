"""One engine in a process of its own, driven by latency.py."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from engines import ENGINES

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))


def convert(engine: str, name: str, path: Path) -> None:
    import torch

    import zoo

    model, (x,) = zoo.load(name)
    # Each engine is held against the PyTorch that converted for it, whose seeded weights may be its own.
    with torch.no_grad():
        np.savez(f"{path}.npz", x=x.numpy(), expected=model(x).numpy())
        ENGINES[engine][0](model, x, path)


def serve(engine: str, path: Path, threads: int) -> None:
    """Reports its accuracy, then answers each count that it reads with the times of that many runs."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    call = np.load(f"{path}.npz")
    run = ENGINES[engine][1](path, call["x"], threads)
    expected = call["expected"].astype(np.float64).ravel()
    noise = np.square(expected - np.asarray(run()).ravel()).sum()
    print(json.dumps(10 * np.log10(np.square(expected).sum() / max(noise, 1e-300))), file=replies)
    for line in sys.stdin:
        seconds = []
        for _ in range(int(line)):
            started = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - started)
        print(json.dumps(seconds), file=replies)


if __name__ == "__main__":
    action, engine, path, setting = sys.argv[1:]
    if action == "convert":
        convert(engine, setting, Path(path))
    else:
        serve(engine, Path(path), int(setting))
