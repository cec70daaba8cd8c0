"""torchvision's detectors beside eager PyTorch: the CPU's time, the NPU's cycles, and how many detections are the same.

The weights are seeded. See docs/detection.md.
"""

import argparse
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import dragonet

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
from detectors import agreement, scene, stock

SIZE = (240, 320)
SMALL = {"min_size": 240, "max_size": 320}
MODELS = {
    "ssdlite320_mobilenet_v3_large": {"score_thresh": 0.05},
    "fasterrcnn_mobilenet_v3_large_320_fpn": {},
    "ssd300_vgg16": {},
    "retinanet_resnet50_fpn": SMALL,
    "fcos_resnet50_fpn": SMALL,
    "fasterrcnn_resnet50_fpn": {**SMALL, "rpn_post_nms_top_n_test": 300},
    "maskrcnn_resnet50_fpn": {**SMALL, "rpn_post_nms_top_n_test": 300, "box_detections_per_img": 20},
}
# Qualcomm's compiler counts cycles for this SoC, but not for any phone's SoC.
NPU = "SA8255"


def milliseconds(runs: list[Callable[[Any], Any]], images: list[torch.Tensor]) -> list[float]:
    """Returns each function's median CPU time on one thread.

    The functions alternate, so that they meet the same load.
    """
    times: list[list[float]] = [[] for _ in runs]
    for image in [images[0], *images, *images]:
        for run, own in zip(runs, times, strict=True):
            start = time.process_time()
            run([image])
            own.append(time.process_time() - start)
    return [1000 * statistics.median(own[1:]) for own in times]


def measure(name: str, variant: str, image_count: int) -> list[str]:
    example, images = scene(0, *SIZE), [scene(seed + 1, *SIZE) for seed in range(image_count)]
    model = stock(name, example, **MODELS[name])
    place, precision = variant.split("-")
    calibration = [([scene(seed, *SIZE)],) for seed in range(100, 110)]
    options = {"calibration": calibration, "min_sqnr": 0} if precision not in ("fp16", "fp32") else {}
    target = NPU if place == "npu" else "cpu"
    compiled = dragonet.compile(model, ([example],), target=target, precision=precision, check=False, **options)
    path = Path("build/benchmark/detection", f"{name}-{variant}.dgn")
    path.parent.mkdir(parents=True, exist_ok=True)
    compiled.save(path)
    program = dragonet.load(path, threads=1)
    expected, actual = ([run([image])[0] for image in images] for run in (model, program))
    found = agreement(expected, actual)
    if place == "npu":
        (cost,) = program.executable.description.costs(program.targets[0])
        speed = f"{cost['cycles'] / 1e6:.1f} M cycles"
    else:
        ours, eager = milliseconds([program, model], images)
        speed = f"{ours:.0f} ms, {ours / eager:.2f} of PyTorch's"
    count = sum(len(own["boxes"]) for own in expected)
    return [name, variant, f"{found.share:.1%} of {count}", f"{found.pixels:.3f}", f"{found.score:.4f}", speed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS)[:2])
    parser.add_argument("--variants", nargs="+", default=["cpu-fp32"], help="such as cpu-int8, npu-fp16 or npu-w8a16")
    parser.add_argument("--images", type=int, default=3)
    options = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", dragonet.FallbackWarning)
    print("| Model | Variant | Same detections | Edges, pixels | Scores | Speed |\n" + "|---" * 6 + "|")
    for name in options.models:
        for variant in options.variants:
            with torch.no_grad():
                print(f"| {' | '.join(measure(name, variant, options.images))} |", flush=True)


if __name__ == "__main__":
    main()
