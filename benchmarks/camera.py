"""Times the preparation of a 1080p frame on one thread, beside Pillow doing the same steps on the same RGB pixels."""

import argparse
import functools
import time
from collections.abc import Callable

import numpy as np
from PIL import Image

from dragonet import _core

WIDTH, HEIGHT = 1920, 1080
# The input's side, the crop, the mode and the filter.
PREPARATIONS = [(224, 0.875, "center", "bilinear"), (224, 0.875, "center", "bicubic"), (640, 1.0, "border", "bilinear")]


def milliseconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        started = time.thread_time()
        work()
        times.append(time.thread_time() - started)
    return 1000 * float(np.median(times))


def with_pillow(photo: Image.Image, side: int, crop: float, mode: str, filter: str) -> object:
    turned = photo.transpose(Image.Transpose.ROTATE_270)
    scale = int(side / crop) / (max if mode == "border" else min)(turned.size)
    resized = turned.resize((int(turned.width * scale), int(turned.height * scale)), Image.Resampling[filter.upper()])
    left, top = (resized.width - side) // 2, (resized.height - side) // 2
    pixels = np.asarray(resized.crop((left, top, left + side, top + side)), np.float32)
    return np.ascontiguousarray(((pixels / 255 - 0.5) / 0.25).transpose(2, 0, 1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=30)
    runs = parser.parse_args().runs
    generator = np.random.default_rng(0)
    rgba = generator.integers(0, 256, (HEIGHT, WIDTH, 4), np.uint8)
    rgba[..., 3] = 255
    frames = {"rgba": rgba, "nv21": generator.integers(0, 256, (HEIGHT * 3 // 2, WIDTH), np.uint8)}
    photo = Image.fromarray(rgba).convert("RGB")
    print("| Input | RGBA, ms | NV21, ms | Pillow from RGB, ms | Pillow / RGBA |\n|---|---|---|---|---|")
    for side, crop, mode, filter in PREPARATIONS:
        metadata = {"photo": {"mean": 0.5, "std": 0.25, "crop": crop, "crop_mode": mode, "interpolation": filter}}
        port = {"type": {"dtype": "float32", "shape": [1, 3, side, side]}}
        times = []
        for format, pixels in frames.items():
            fields = {"format": format, "width": WIDTH, "height": HEIGHT, "rotation": 90}
            times.append(milliseconds(functools.partial(_core.prepare_frame, metadata, port, fields, [pixels]), runs))
        times.append(milliseconds(functools.partial(with_pillow, photo, side, crop, mode, filter), runs))
        figures = " | ".join(f"{figure:.1f}" for figure in [*times, times[-1] / times[0]])
        print(f"| {side}, {mode}, {filter} | {figures} |")


if __name__ == "__main__":
    main()
