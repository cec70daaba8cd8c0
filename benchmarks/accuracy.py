"""SQNR against eager PyTorch, on the CPU and wholly on the emulated NPU, for the models named or the usual ones."""

import sys
from pathlib import Path

import torch

import dragonet

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
import zoo
from support import sqnr

MODELS = [
    "resnet18",
    "vit",
    "minilm",
    "mobilenet_v2",
    "mobilenet_v3_small",
    "inception_v3",
    "inception_v4",
    "deeplabv3_resnet50",
    "convnext_tiny",
    "swin_v2_t",
]


def main() -> None:
    print("| Model | CPU | NPU | NPU partitions |\n|---|---|---|---|")
    for name in sys.argv[1:] or MODELS:
        model, inputs = zoo.load(name)
        with torch.no_grad():
            expected = model(*inputs)
        cpu, npu = (dragonet.compile(model, inputs, target=target, fallback=False) for target in ("cpu", "SM8650"))
        partitions = len(npu.executable.description.variants[0]["plans"][0]["steps"])
        on_cpu, on_npu = (sqnr(expected, program(*inputs)) for program in (cpu, npu))
        print(f"| {name} | {on_cpu:.0f} dB | {on_npu:.0f} dB | {partitions} |", flush=True)


if __name__ == "__main__":
    main()
