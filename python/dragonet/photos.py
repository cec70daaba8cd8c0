"""A photo as the input of an image model."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageOps

from ._core import Error

# ImageNet's, which most image models share.
DEFAULT_PREPARATION = {
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop": 0.875,
    "crop_mode": "center",
    "interpolation": "bilinear",
}


def _upright(path: Path, mode: str) -> Image.Image:
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
    if image.mode.startswith("I"):
        # Converting would clip 16-bit samples instead of scaling them.
        image = Image.fromarray((np.asarray(image) // 257).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def _resized(size: tuple[int, int], frame: tuple[int, int], crop: float, mode: str) -> tuple[int, int]:
    """By timm's modes: the photo fills the frame, is stretched to it, or fits inside it."""
    width, height = (math.floor(side / crop) for side in frame)
    if mode == "squash":
        return width, height
    scale = {"center": max, "border": min}[mode](width / size[0], height / size[1])
    rounding = 0.5 if mode == "border" else 1e-6
    return max(int(size[0] * scale + rounding), 1), max(int(size[1] * scale + rounding), 1)


def _start(side: int, frame: int) -> int:
    return (frame - side) // 2 if side < frame else -round((side - frame) / 2)


def read_photo(path: Path, shape: Sequence[int], preparation: Mapping[str, Any]) -> npt.NDArray[np.float32]:
    """The middle of the photo, resized and normalised, as [1, channels, height, width]."""
    if len(shape) != 4 or shape[0] != 1 or shape[1] not in (1, 3):
        raise Error(
            f"{path} is not a .npy file, and a photo fits only the shape [1, 3 or 1, height, width], not {list(shape)}"
        )
    channels, height, width = shape[1:]
    try:
        image = _upright(path, "RGB" if channels == 3 else "L")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise Error(f"cannot read {path} as a .npy file or a photo ({error}); save it as JPEG or PNG") from None
    try:
        settings = {**DEFAULT_PREPARATION, **preparation}
        mean, std = (np.asarray(settings[key], np.float32).reshape(-1)[:channels] for key in ("mean", "std"))
        size = _resized(image.size, (width, height), settings["crop"], settings["crop_mode"])
        image = image.resize(size, Image.Resampling[settings["interpolation"].upper()])
        frame = Image.new(image.mode, (width, height), tuple(round(255 * own) for own in np.resize(mean, channels)))
        frame.paste(image, (_start(size[0], width), _start(size[1], height)))
        pixels = np.asarray(frame, np.float32).reshape(height, width, -1)
        return np.asarray(((pixels / 255 - mean) / std).transpose(2, 0, 1)[None], np.float32)
    except (KeyError, TypeError, ValueError, AttributeError, ZeroDivisionError) as error:
        raise Error(f"the program's metadata['photo'] is not like {DEFAULT_PREPARATION} ({error!r})") from None
