"""Decoding photos. The runtime resizes and normalises them, with the code that prepares camera frames."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image, UnidentifiedImageError

from . import _core
from ._core import Error
from .cautions import warn

# ImageNet's preprocessing, which most image models share. media/image/preparation.h has the same defaults.
DEFAULT_PREPARATION = {
    "mean": [0.485, 0.456, 0.406],
    "std": [0.229, 0.224, 0.225],
    "crop": 0.875,
    "crop_mode": "center",
    "interpolation": "bilinear",
}
# This limit admits a phone camera's 200 million pixels, which Pillow's own limit would refuse.
_MOST_PIXELS = 1 << 28
# The transform for each EXIF orientation. ImageOps.exif_transpose also rewrites the other tags, and fails on odd ones.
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
        # Given a path, Pillow memory-maps an uncompressed TIFF, and then rotates it wrongly.
        with path.open("rb") as file:
            if file.read(12)[4:11] in (b"ftyphei", b"ftypmif"):
                raise Error(f"{path} is a HEIC photo, which Pillow cannot read; export it as JPEG")
            image = Image.open(file)
            if image.width * image.height > _MOST_PIXELS:
                raise Error(f"{path} has over {_MOST_PIXELS} pixels; save it smaller")
            image.load()
            image.getexif()
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except UnidentifiedImageError:
        raise Error(f"{path} is neither a .npy file nor a photo of a known kind; save it as JPEG or PNG") from None
    except (OSError, ValueError, SyntaxError) as error:
        raise Error(f"the photo {path} is cut short or damaged ({error}); copy it again") from None
    finally:
        Image.MAX_IMAGE_PIXELS = usual
    return image


def _in_eight_bits(image: Image.Image, path: object) -> Image.Image:
    """Scales 16-bit samples down to 8 bits. Pillow's `convert` would clip them instead."""
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise Error(f"{path} has float, signed or 32-bit samples, whose range is unknown; save it in 8 or 16 bits")
    if not image.mode.startswith("I"):
        return image
    samples = np.asarray(image)
    if image.mode == "I" and not 0 <= samples.min() <= samples.max() <= 0xFFFF:
        raise Error(f"{path} has samples beyond 16 bits, whose range is unknown; convert it to 8 or 16 bits")
    is_negative = image.format == "TIFF" and image.getexif().get(ExifTags.Base.PhotometricInterpretation) == 0
    greys = 255 - samples // 257 if is_negative else samples // 257
    return Image.fromarray(np.where(samples == image.info.get("transparency", -1), 255, greys).astype(np.uint8))


def _upright(stored: Image.Image, name: object, mode: str) -> npt.NDArray[np.uint8]:
    # Pillow rotates a TIFF as it loads it, and then drops the tag.
    stored.load()
    image = _in_eight_bits(stored, name)
    if (turn := _TURNS.get(stored.getexif().get(ExifTags.Base.Orientation, 1))) is not None:
        image = image.transpose(turn)
    if image.mode == "LAB":
        raise Error(f"{name} is in Lab colours; save it in RGB")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _image_in_array(photo: Any) -> Image.Image:
    """Converts an array whose channels come last or first. Floats are from 0 to 1, as torchvision has them."""
    try:
        array = np.asarray(photo)
    except (TypeError, ValueError, RuntimeError) as error:
        raise Error(f"a photo must be a PIL image, an array or a path ({error})") from None
    if array.dtype.kind not in "uif":
        raise Error(f"a photo must be a PIL image, an array of numbers or a path, not {type(photo).__name__}")
    if array.ndim == 4 and len(array) == 1:
        array = array[0]
    # Where either order is possible, a tensor is taken as channels first, and an array as channels last.
    may_be_first = array.ndim == 3 and array.shape[0] in (1, 3, 4)
    if may_be_first and (array.shape[2] not in (1, 3, 4) or hasattr(photo, "permute")):
        array = array.transpose(1, 2, 0)
    if array.ndim < 2 or array.shape[2:] not in ((), (1,), (2,), (3,), (4,)) or not array.size:
        raise Error(f"a photo's array must be [height, width] or [height, width, 1 to 4], not {list(array.shape)}")
    if array.dtype != np.uint8:
        white = 1 if array.dtype.kind == "f" else 0xFFFF if array.dtype.str[1:] == "u2" else 255
        if not 0 <= array.min() <= array.max() <= white:
            raise Error(
                f"a photo's {array.dtype} values must be from 0 to {white}, not from {array.min()} to {array.max()}; "
                "give its pixels in uint8, before any normalising"
            )
        array = np.rint(array.astype(np.float32) * (255 / white)).astype(np.uint8)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def rgb_pixels(photo: Any) -> npt.NDArray[np.uint8]:
    """Returns a PIL image, an array or a file as upright [height, width, 3] pixels. Transparency becomes white."""
    if isinstance(photo, str | os.PathLike):
        if str(photo).startswith(("http://", "https://", "data:")):
            raise Error("a photo must be a local file, not a URL; fetch it, and give its path or a PIL image")
        return _upright(_decode(Path(photo)), photo, "RGB")
    image = photo if isinstance(photo, Image.Image) else _image_in_array(photo)
    if not 0 < image.width * image.height <= _MOST_PIXELS:
        raise Error(f"a photo must have from 1 to {_MOST_PIXELS} pixels, and this one is {image.width}x{image.height}")
    try:
        return _upright(image, "the photo", "RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise Error(f"the photo is closed, cut short or damaged ({error})") from None


def _frame(
    path: Path, shape: Sequence[int], preparation: Mapping[str, Any], extents: Sequence[Any]
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any], npt.NDArray[np.uint8]]:
    """Returns the metadata, the port, the frame's fields and its pixels, as the runtime takes them."""
    metadata = {"photo": preparation}
    port = {"type": {"dtype": "float32", "shape": list(shape)}, "extents": list(extents)}
    try:
        # Check the port and the preparation first, so that a mistake in them is reported before the photo is decoded.
        _core.place_frame(metadata, port, {"width": 1, "height": 1})
    except Error as error:
        raise Error(f"{path} is not a .npy file, and {error}") from None
    is_grey = shape[-3] == 1
    pixels = _upright(_decode(path), path, "L" if is_grey else "RGB")
    fields = {"format": "grey" if is_grey else "rgb", "width": pixels.shape[1], "height": pixels.shape[0]}
    return metadata, port, fields, pixels


def read_photo(
    path: Path, shape: Sequence[int], preparation: Mapping[str, Any], extents: Sequence[Any] = ()
) -> npt.NDArray[np.float32]:
    """Returns the photo, resized and normalised for an input of `shape`. `extents` are the input's dynamic axes."""
    metadata, port, fields, pixels = _frame(path, shape, preparation, extents)
    return _core.prepare_frame(metadata, port, fields, [pixels])


def place_of(
    path: Path, shape: Sequence[int], preparation: Mapping[str, Any], extents: Sequence[Any] = ()
) -> tuple[int, int, int, int, int, int]:
    """Returns the left, top, width and height of the upright photo in the input, then the photo's own size."""
    metadata, port, fields, _ = _frame(path, shape, preparation, extents)
    return (*_core.place_frame(metadata, port, fields), fields["width"], fields["height"])


def warn_of_defaults(preparation: Mapping[str, Any]) -> None:
    """Warns if a default mean, std or crop is used. A default resampling filter alone is not worth a warning."""
    missing = {key: value for key, value in DEFAULT_PREPARATION.items() if key not in preparation}
    if preparation.get("crop_mode") == "whole":
        missing.pop("crop", None)
    if missing.keys() & {"mean", "std", "crop"}:
        warn(
            f"The model does not say how it wants photos, so they get ImageNet's preparation: "
            f"{', '.join(f'{key} {value}' for key, value in missing.items())}. If it needs another, give .npy "
            "files, or compile it with metadata={'photo': {...}}."
        )
