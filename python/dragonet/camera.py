"""Turns camera frames into a program's inputs, with the same code that C and Java use. It imports no torch."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from . import _core
from ._core import Error
from .photos import warn_of_defaults
from .runtime import arrays
from .runtime.program import Program

__all__ = ["Frame", "map_boxes", "prepare"]

_CHANNELS = {"rgba": 4, "bgra": 4, "rgbx": 4, "bgrx": 4, "rgb": 3, "bgr": 3, "grey": 1}
_YUV_IN_ONE_BUFFER = ("nv21", "nv12", "i420")
_PLANAR = ("yuv420", "rgb_planes")


@dataclasses.dataclass(frozen=True, eq=False)
class Frame:
    """Pixels as a camera or a decoder delivers them, in uint8 arrays. Slices of larger arrays are read in place.

    Args:
        pixels: [height, width, channels]; for "nv21", "nv12" and "i420", [height * 3 / 2, width] as in OpenCV; and for
            "yuv420" and "rgb_planes", the three planes.
        format: One of those, or "rgb", "bgr", "rgba", "bgra", "rgbx", "bgrx" or "grey".
        rotation: The degrees by which the frame must be turned clockwise to be upright.
        mirrored: Swaps left and right after the rotation.
        matrix: For YUV: "bt601", "bt709" or "bt2020".
        range: For YUV: "full" or "limited".
    """

    pixels: npt.ArrayLike | Sequence[npt.ArrayLike] = dataclasses.field(repr=False)
    format: str = "rgb"
    _: dataclasses.KW_ONLY
    rotation: int = 0
    mirrored: bool = False
    matrix: str = "bt601"
    range: str = "full"


def _plane(pixels: Any, channels: int, format: str) -> npt.NDArray[np.uint8]:
    array = np.asarray(pixels)
    if channels == 1 and array.shape[2:] == (1,):
        array = array[..., 0]
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] != ((channels,) if channels > 1 else ()):
        shape = f"[rows, columns{f', {channels}' * (channels > 1)}]"
        raise Error(f"the format {format!r} takes uint8 of {shape}, not {array.dtype} of {list(array.shape)}")
    in_order = array.strides[0] >= array.strides[1] * array.shape[1] and array.strides[1] >= channels
    return array if in_order and array.strides[2:] in ((), (1,)) else np.ascontiguousarray(array)


def _unpacked(frame: Frame) -> tuple[dict[str, Any], list[npt.NDArray[np.uint8]]]:
    """Returns the frame's fields and planes, as the runtime takes them."""
    if not isinstance(frame, Frame):
        raise Error(f"the frame must be a dragonet.camera.Frame, not {type(frame).__name__}")
    if frame.format not in (formats := [*_CHANNELS, *_YUV_IN_ONE_BUFFER, *_PLANAR]):
        raise Error(f"there is no format {frame.format!r}; there are {', '.join(formats)}")
    given = frame.pixels if frame.format in _PLANAR else [frame.pixels]
    if not isinstance(given, Sequence) or (frame.format in _PLANAR and len(given) != 3):
        raise Error(f"the format {frame.format!r} takes a list of three planes")
    planes = [_plane(pixels, _CHANNELS.get(frame.format, 1), frame.format) for pixels in given]
    height, width = planes[0].shape[:2]
    if frame.format in _YUV_IN_ONE_BUFFER:
        if height % 3 or width % 2:
            raise Error(f"{frame.format!r} takes [height * 3 / 2, width] of even sizes, not {[height, width]}")
        height, planes = height // 3 * 2, [np.ascontiguousarray(planes[0])]
    others = ((height + 1) // 2, (width + 1) // 2) if frame.format == "yuv420" else (height, width)
    if wrong := [plane.shape for plane in planes[1:] if plane.shape != others]:
        raise Error(f"the frame's second and third planes must be {list(others)}, not {list(wrong[0])}")
    fields = {name: getattr(frame, name) for name in ("format", "rotation", "mirrored", "matrix", "range")}
    return {**fields, "width": width, "height": height}, planes


def _input(program: Program, method: str | None, index: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the metadata that concerns photos, and the input's port."""
    signature = program.executable.description.signature(method or program.methods[0])
    if not isinstance(index, int) or not 0 <= index < len(signature.inputs):
        raise Error(f"{signature.name} has no input number {index!r}")
    return {"photo": program.metadata.get("photo", {})}, signature.inputs[index]


def prepare(program: Program, frame: Frame, *, method: str | None = None, input: int = 0) -> Any:
    """Returns the frame as an input array: rotated, resized, cropped and normalised as metadata["photo"] says.

    Args:
        method: The method that will take the array; by default, the program's first.
        input: The index of that method's image input.
    """
    metadata, port = _input(program, method, input)
    prepared = _core.prepare_frame(metadata, port, *_unpacked(frame))
    warn_of_defaults(metadata["photo"])
    return arrays.from_runtime(prepared, port, as_tensor=False)


def map_boxes(
    program: Program,
    frame: Frame,
    boxes: npt.ArrayLike,
    *,
    as_stored: bool = False,
    method: str | None = None,
    input: int = 0,
) -> npt.NDArray[np.float32]:
    """Maps a detector's boxes from the pixels of the input that `prepare` made to those of the upright frame.

    Args:
        boxes: [count, 4], each as x1, y1, x2, y2.
        as_stored: Also undoes the rotation and mirroring, which gives coordinates in `frame.pixels`.
        method, input: As they were for `prepare`.
    """
    mapped = np.array(np.asarray(boxes), np.float32, order="C")
    if mapped.size and mapped.shape[-1:] != (4,):
        raise Error(f"boxes must be [count, 4], not {list(mapped.shape)}")
    _core.map_boxes(*_input(program, method, input), _unpacked(frame)[0], mapped, bool(as_stored))
    return mapped
