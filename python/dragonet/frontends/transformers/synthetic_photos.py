"""Synthetic pictures, on which a model that takes photos is checked and calibrated."""

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageDraw, ImageFilter

_SIDE = 512
_LEAVES = 1500


def _leaves(seed: int) -> Image.Image:
    """Draws the dead leaves model: overlapping discs with power-law radii, which mimic real edges and spectra."""
    generator = np.random.default_rng(seed)
    picture = Image.new("RGB", (_SIDE, _SIDE), tuple(generator.integers(0, 256, 3).tolist()))
    draw = ImageDraw.Draw(picture)
    for _ in range(_LEAVES):
        (x, y), radius = generator.uniform(0, _SIDE, 2), min(4 / generator.uniform(1e-4, 1) ** 0.6, _SIDE / 3)
        colour = (generator.uniform(0, 255) + generator.normal(0, 40, 3)).clip(0, 255).astype(int)
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), tuple(colour.tolist()))
    return picture


def _page() -> Image.Image:
    """Draws text and a chart on white, as in a document or on a screen."""
    picture = Image.new("RGB", (_SIDE // 2, _SIDE // 2), "white")
    draw = ImageDraw.Draw(picture)
    for line in range(8):
        draw.text(
            (8, 8 + 14 * line), f"Invoice {1047 + 313 * line}: {line + 2} boxes, total {19.5 * (line + 1):.2f}", "black"
        )
        draw.rectangle((16 + 28 * line, 240 - (37 * line + 20) % 100, 36 + 28 * line, 240), (40, 90 + 20 * line, 200))
    return picture


def synthetic_photos() -> list[npt.NDArray[np.uint8]]:
    """Returns a sharp scene, a page, a blurred scene, and a nearly plain picture."""
    soft = [_leaves(seed).filter(ImageFilter.GaussianBlur(radius)) for seed, radius in ((1, 3), (2, 60))]
    return [np.asarray(picture) for picture in (_leaves(0), _page(), *soft)]
