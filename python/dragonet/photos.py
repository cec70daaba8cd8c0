"""A photo as the input of an image model."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image, UnidentifiedImageError

from ._core import Error

# ImageNet's, which most image models share.
DEFAULT_PREPARATION = {
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop": 0.875,
    "crop_mode": "center",
    "interpolation": "bilinear",
}
# Above the 200 million of a phone's camera, which Pillow would refuse.
_MOST_PIXELS = 1 << 28
# By EXIF's orientation. ImageOps.exif_transpose also writes the other tags again, and fails on odd ones.
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def _decode(path: Path) -> Image.Image:
    usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and then turns it wrongly.
        with path.open("rb") as file:
            if file.read(12)[4:11] in (b"ftyphei", b"ftypmif"):
                raise Error(f"{path} is a HEIC photo, which Pillow cannot read; export it as JPEG")
            image = Image.open(file)
            if image.width * image.height > _MOST_PIXELS:
                raise Error(f"{path} has over {_MOST_PIXELS} pixels; save it smaller")
            image.load()
            image.getexif()
    except UnidentifiedImageError:
        raise Error(f"{path} is neither a .npy file nor a photo of a known kind; save it as JPEG or PNG") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise Error(f"the photo {path} is cut short or damaged ({error}); copy it again") from None
    finally:
        Image.MAX_IMAGE_PIXELS = usual
    return image


def _in_eight_bits(image: Image.Image, path: Path) -> Image.Image:
    """Converting would clip deeper samples instead of scaling them."""
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise Error(f"{path} has float, signed or 32-bit samples, whose range is unknown; save it in 8 or 16 bits")
    if not image.mode.startswith("I"):
        return image
    samples = np.asarray(image)
    is_negative = image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    greys = 255 - samples // 257 if is_negative else samples // 257
    return Image.fromarray(np.where(samples == image.info.get("transparency", -1), 255, greys).astype(np.uint8))


def _upright(path: Path, mode: str) -> Image.Image:
    stored = _decode(path)
    image = _in_eight_bits(stored, path)
    if (turn := _TURNS.get(stored.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode == "LAB":
        raise Error(f"{path} is in Lab colours; save it in RGB")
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
    image = _upright(path, "RGB" if channels == 3 else "L")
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


def describe_defaults(preparation: Mapping[str, Any]) -> str:
    """What read_photo does that the preparation has not asked for. Empty if that is only how it resamples."""
    missing = {key: value for key, value in DEFAULT_PREPARATION.items() if key not in preparation}
    if not missing.keys() & {"mean", "std", "crop"}:
        return ""
    return (
        f"The model does not say how it wants photos, so they get ImageNet's preparation: "
        f"{', '.join(f'{key} {value}' for key, value in missing.items())}. If it was trained otherwise, give .npy "
        "files, or compile it with metadata={'photo': {...}}."
    )
