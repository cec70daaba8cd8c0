"""How compiling and loading grow with ten times the layers, or the weights. See docs/performance.md."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import dragonet

CASES = ["cpu fp32", "cpu int8", "SM8650 fp16", "SM8650 int8"]
# Each size is (blocks, width). The second has ten times the first's layers, and the fourth ten times the third's
# weights.
SIZES = [(30, 64), (300, 64), (4, 384), (4, 1214)]


def status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def cost(work: Callable[[], object]) -> list[float]:
    """Returns the seconds that `work` takes, and the growth of this process's peak memory in bytes."""
    Path("/proc/self/clear_refs").write_text("5")
    before, start = status("VmRSS"), time.perf_counter()
    work()
    return [time.perf_counter() - start, status("VmHWM") - before]


def compile_one(case: str, blocks: int, width: int, path: str) -> list[float]:
    import torch
    from torch import nn

    class Block(nn.Sequential):
        def forward(self, x: torch.Tensor) -> torch.Tensor:
            return x + super().forward(x) / 8

    def compile_blocks(count: int, size: int) -> Callable[[], None]:
        torch.manual_seed(0)
        parts = [
            Block(nn.LayerNorm(size), nn.Linear(size, 4 * size), nn.ReLU(), nn.Linear(4 * size, size))
            for _ in range(count)
        ]
        model, calls = nn.Sequential(*parts).eval(), [(torch.randn(1, 16, size),) for _ in range(8)]
        target, precision = case.split()
        options = {"target": target, "precision": precision, "calibration": calls if precision == "int8" else None}
        return lambda: dragonet.compile(model, calls[0], min_sqnr=0, **options).save(path)

    # The first compile imports much of PyTorch.
    compile_blocks(1, 8)()
    return cost(compile_blocks(blocks, width))


def load_one(path: str) -> list[float]:
    return cost(lambda: dragonet.load(path, threads=1).reset())


def in_new_process(*call: object) -> list[float]:
    command = [sys.executable, __file__, "--call", json.dumps(call)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main() -> None:
    print("| Target | Ten times the | Compile time | Compile memory | Load time | Load memory |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.dgn"
        for case in sys.argv[1:] or CASES:
            costs = [
                in_new_process("compile_one", case, *size, path)
                + min(in_new_process("load_one", path) for _ in range(3))
                for size in SIZES
            ]
            for what, small, large in (("layers", *costs[:2]), ("weights", *costs[2:])):
                units = [
                    f"{large[0]:.0f} s",
                    f"{large[1] / 1e6:.0f} MB",
                    f"{large[2] * 1e3:.0f} ms",
                    f"{large[3] / 1e6:.0f} MB",
                ]
                cells = [f"{b / max(a, 1e-9):.1f} ({unit})" for a, b, unit in zip(small, large, units, strict=True)]
                print(f"| {case} | {what} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--call"]:
        name, *arguments = json.loads(sys.argv[2])
        print(json.dumps({"compile_one": compile_one, "load_one": load_one}[name](*arguments)))
    else:
        main()
