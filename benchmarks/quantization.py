"""The accuracy and cost of quantizing pretrained classifiers. Each is compiled from a .pt2, in a process of its own."""

import argparse
import collections
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import dragonet

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
import zoo
from support import centred_sqnr

CASES = [
    "resnet18 SM8650 int8",
    "resnet18 SM8650 int8 --quick --min-sqnr 0",
    "resnet18 SM8650 w8a16",
    "resnet18 SM8650 w4a16",
    "resnet18 cpu int8",
    "resnet50 SM8650 int8 --min-sqnr 25",
    "vit SM8650 w8a16",
    "vit SM8650 int8 --min-sqnr 25",
    "vit cpu int8 --min-sqnr 25",
]

# Linux counts a parent's memory towards its child's peak, so a small intermediate process starts the compile.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def measure(case: str, folder: Path, photos: int) -> str:
    name, target, precision, *flags = case.split()
    model, inputs = zoo.load(name)
    source, output = folder / f"{name}.pt2", folder / "model.dgn"
    if not source.exists():
        torch.export.save(torch.export.export(model, inputs), source)
    options = ["-t", target, "--precision", precision, "--calibration", folder / "calibration", "-o", output, *flags]
    command = [sys.executable, "-c", MEASURE, sys.executable, "-m", "dragonet", "compile", source, *options]
    seconds, kilobytes = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    program = dragonet.load(output)
    decibels = centred_sqnr(program, model, zoo.crops(zoo.TEST_PHOTOS, photos))
    layers = collections.Counter(record.precision for record in program.placement if record.op in ("conv", "linear"))
    cells = [
        name,
        " ".join([target, precision, *flags]),
        f"{decibels:.1f} dB",
        ", ".join(f"{count} {kind}" for kind, count in layers.most_common()),
        f"{float(seconds):.0f} s",
        f"{int(kilobytes) * 1024 / 1e9:.2f} GB",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help="such as 'vit SM8650 int8 --quick'")
    parser.add_argument("--photos", type=int, default=6, help="how many crops to measure on")
    options = parser.parse_args()
    print("| Model | Options | SQNR | Layers | CPU time | Peak memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "calibration").mkdir()
        for index, (x,) in enumerate(zoo.crops(zoo.CALIBRATION_PHOTOS, 20)):
            np.save(folder / f"calibration/{index:02}.npy", x.numpy())
        for case in options.cases:
            print(measure(case, folder, options.photos), flush=True)


if __name__ == "__main__":
    main()
