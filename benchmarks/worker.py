"""One engine in a process of its own, driven by latency.py."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from engines import ENGINES

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))


def convert(engine: str, path: Path, name: str, precision: str) -> None:
    import torch

    import zoo

    class FirstOutput(torch.nn.Module):
        def __init__(self, model: torch.nn.Module) -> None:
            super().__init__()
            self.model = model

        def forward(self, x: torch.Tensor, *others: torch.Tensor) -> torch.Tensor:
            result = self.model(x, *others)
            return result[0] if isinstance(result, tuple) else result

    model, inputs = zoo.load(name)
    model = FirstOutput(model).eval()
    calibration = None
    if precision == "int8":
        is_image = inputs[0].is_floating_point()
        calibration = zoo.crops(zoo.CALIBRATION_PHOTOS, 5, inputs[0].shape[-1]) if is_image else [inputs]
    # Dragonet is told the precision, and a peer takes it from the model.
    told = {"floats": "fp16"} if precision == "fp16" and engine == "dragonet" else {}
    if precision == "fp16" and not told:
        model, inputs = model.half(), tuple(x.half() if x.is_floating_point() else x for x in inputs)
    # Each engine is compared with the PyTorch in its own environment, whose seeded weights may differ from another's.
    with torch.no_grad():
        np.savez(f"{path}.npz", model(*inputs).numpy(), *(x.numpy() for x in inputs))
        ENGINES[engine][0](model, inputs, calibration, path, **told)


def resident_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


def serve(engine: str, path: Path, threads: str) -> None:
    """Reports on its first run, then answers each count that it reads with the times of that many runs."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    expected, *inputs = np.load(f"{path}.npz").values()
    load = ENGINES[engine][1]()
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak, so that it leaves out the imports.
    before, started = resident_bytes("VmRSS"), time.perf_counter()
    run = load(path, inputs, int(threads))
    loaded = time.perf_counter()
    result = np.asarray(run()).ravel()
    first = {
        "load": loaded - started,
        "ready": time.perf_counter() - started,
        "bytes": resident_bytes("VmHWM") - before,
    }
    expected = expected.astype(np.float64).ravel()
    noise = np.square(expected - result).sum()
    print(
        json.dumps({**first, "decibels": 10 * np.log10(np.square(expected).sum() / max(noise, 1e-300))}), file=replies
    )
    for line in sys.stdin:
        seconds = []
        for _ in range(int(line)):
            started = time.perf_counter()
            run()
            seconds.append(time.perf_counter() - started)
        print(json.dumps(seconds), file=replies)


if __name__ == "__main__":
    action, engine, path, *settings = sys.argv[1:]
    (convert if action == "convert" else serve)(engine, Path(path), *settings)
