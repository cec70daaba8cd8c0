"""How the CPU's time and memory grow with ten times the batch, or the pixels."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import dragonet

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
import zoo

SHAPES = [(1, 3, 224, 224), (10, 3, 224, 224), (1, 3, 708, 708)]
ROUNDS = 3


def bench(path: Path) -> tuple[float, int]:
    command = [sys.executable, "-m", "dragonet", "bench", str(path), "--threads", "1", "--seconds", "0.5", "--json"]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return report["seconds"]["median"], report["peak_bytes"]


def main() -> None:
    print("| Model | Time, 10 images | Time, 10 times the pixels | Memory, 10 images | Memory, 10 times the pixels |")
    print("|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{index}.dgn" for index in range(len(SHAPES))]
        for name in ("resnet18", "mobilenet_v2"):
            model, _ = zoo.load(name)
            for precision in ("fp32", "int8"):
                for path, shape in zip(paths, SHAPES, strict=True):
                    call = (torch.randn(shape),)
                    options = {"calibration": [call], "quick": True} if precision == "int8" else {}
                    dragonet.compile(model, call, precision=precision, check=False, **options).save(path)
                rounds = [[bench(path) for path in paths] for _ in range(ROUNDS)]
                base, *larger = (min(own) for own in zip(*rounds, strict=True))
                cells = [f"{own[field] / base[field]:.1f}×" for field in (0, 1) for own in larger]  # noqa: RUF001
                print(f"| {name}, {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
