"""Describes a checkpoint's image processor as a `Tiling`, from which the runtime prepares photos.

The processor's settings suggest a few candidate tilings. The runtime's own code then cuts test photos with each, and
the one that reproduces the processor's pixels is kept. src/media/image/tiling.h explains the fields.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import Image

from ... import _core
from ..._core import Error

Tiling = dict[str, Any]
Size = tuple[int, int]  # Width and height, of a picture or of a grid of tiles.

# Tolerances, out of 255. The runtime reproduces the libraries' bytes exactly, but some of their versions and some CPUs
# round differently. On the test photos, a wrong filter or a shift by one pixel is far beyond both limits.
_MOST_LEVELS_APART = 4
_MEAN_LEVELS_APART = 0.5
_BEFORE, _AFTER = "Look at", "and say what it is."
_FIRST_SIZE = (301, 187)


@dataclasses.dataclass(frozen=True)
class _Sample:
    """What the processor made of one photo."""

    pixels: npt.NDArray[np.uint8]
    tiles: npt.NDArray[np.float32]
    text: str


class _MismatchError(Exception):
    """Says how a tiling's result differs from the processor's."""


def _test_photo(size: Size) -> npt.NDArray[np.uint8]:
    """Returns smooth colours with sharp noise on top, so that errors in both the geometry and the filter show."""
    generator = np.random.default_rng(size)
    colours = Image.fromarray(generator.integers(0, 160, (5, 7, 3), np.uint8)).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(np.asarray(colours) + generator.integers(0, 96, (size[1], size[0], 3), np.uint8), np.uint8)


def _sample(processor: Any, size: Size) -> _Sample:
    pixels = _test_photo(size)
    result = processor(
        images=[[Image.fromarray(pixels)]],
        text=[f"{_BEFORE}{processor.image_token}{_AFTER}"],
        add_special_tokens=False,
        return_text_replacement_offsets=True,
    )
    tiles = np.asarray(result["pixel_values"], np.float32)
    if tiles.ndim < 4 or tiles.shape[-3] != 3:
        raise _MismatchError(f"its pixel_values are {list(tiles.shape)}, and not RGB tiles")
    if not np.all(np.asarray(result.get("pixel_attention_mask", 1))):
        raise _MismatchError("it pads and masks the tiles")
    if "image_sizes" in result:
        raise _MismatchError("its model rearranges the tiles' features by the photo's size")
    if "text_replacement_offsets" not in result:
        raise _MismatchError("it does not report the text that replaces the photo's placeholder")
    text = result["text_replacement_offsets"][0][0]["replacement"]
    tokens = processor.tokenizer(f"{_BEFORE}{text}{_AFTER}", add_special_tokens=False)["input_ids"]
    if list(tokens) != list(result["input_ids"][0]):
        raise _MismatchError("it changes more of the prompt than the photo's placeholder")
    return _Sample(pixels, tiles.reshape(-1, *tiles.shape[-3:]), text)


def _side(settings: Any, name: str, key: str) -> int | None:
    """Reads one side from a setting such as size={"shortest_edge": 336}."""
    sides = getattr(settings, name, None)
    return None if sides is None else sides.get(key)


def _colours(settings: Any) -> Tiling:
    """The runtime scales by 1/255, so any other factor is folded into the mean and the std."""
    scale = 255 * (settings.rescale_factor if getattr(settings, "do_rescale", False) else 1)
    mean, std = (settings.image_mean, settings.image_std) if getattr(settings, "do_normalize", False) else (0, 1)
    resample = getattr(settings, "resample", None)
    resample = Image.Resampling.BILINEAR if resample is None else resample
    name = Image.Resampling(resample).name if isinstance(resample, int) else resample.name
    return {
        "mean": (np.ravel(mean) / scale).tolist(),
        "std": (np.ravel(std) / scale).tolist(),
        "filter": name.lower().removesuffix("_exact"),
        "rounding": "torchvision" if getattr(settings, "backend", "") == "torchvision" else "pillow",
    }


def _scaling(settings: Any) -> Tiling:
    if getattr(settings, "do_resize", False):
        if width := _side(settings, "size", "width"):
            return {"scaling": "stretch", "width": width, "height": _side(settings, "size", "height")}
        for name in ("shortest_edge", "longest_edge"):
            if edge := _side(settings, "size", name):
                return {"scaling": name, "edge": edge}
    return {"scaling": "none"}


def _layouts(grids: list[Size]) -> list[dict[str, int]]:
    return [{"columns": columns, "rows": rows} for columns, rows in sorted(grids, key=math.prod)]


def _candidates(settings: Any, tile: Size) -> Iterator[Tiling]:
    """Yields the tilings that the settings suggest, the likeliest first."""
    scaling = _scaling(settings)
    base = {**_colours(settings), **scaling, "tile_width": tile[0], "tile_height": tile[1]}
    if getattr(settings, "do_image_splitting", False) and tile[0] == tile[1] and scaling["scaling"] != "none":
        longest = max(scaling.get(name, 0) for name in ("edge", "width", "height"))
        sides = range(1, math.ceil(longest / tile[0]) + 1)
        yield {**base, "grid": "cover", "layouts": _layouts([(x, y) for x in sides for y in sides])}
    if most := getattr(settings, "max_patches", None):
        least, sides = getattr(settings, "min_patches", 1), range(1, most + 1)
        grids = [(x, y) for x in sides for y in sides if least <= x * y <= most]
        yield {**base, "scaling": "none", "grid": "nearest_ratio", "layouts": _layouts(grids)}
    single = {**base, "grid": "centre_crop" if getattr(settings, "do_center_crop", False) else "stretch"}
    single["layouts"] = _layouts([(1, 1)])
    if getattr(settings, "do_pad", False) and getattr(settings, "image_mean", None) is not None:
        yield {**single, "square_fill": [int(mean * 255) for mean in np.resize(settings.image_mean, 3)]}
    yield single


def _test_sizes(tiling: Tiling) -> list[Size]:
    """Returns odd sizes, both smaller and larger than a tile, and then a size for each layout that those miss."""
    width, height = tiling["tile_width"], tiling["tile_height"]
    sizes = [_FIRST_SIZE, (width // 2 + 3, height + 8), (2 * width + 5, height + height // 3), (3 * width + 1, 9)]
    reached = {_core.tile_grid(tiling, *size) for size in sizes}
    for layout in tiling["layouts"]:
        # Of two layouts with the same ratio, the smaller is chosen only for a photo that fills little more than half of
        # it. 0.7072 is just over the square root of a half.
        wide, high = (
            layout[count] * math.ceil(side * 0.7072) for count, side in (("columns", width), ("rows", height))
        )
        for size in ((wide, high), (wide, max(high - height // 3, 1)), (max(wide - width // 3, 1), high)):
            if (grid := _core.tile_grid(tiling, *size)) not in reached:
                reached.add(grid)
                sizes.append(size)
    return sizes


def _verified(tiling: Tiling, sample_of: Callable[[Size], _Sample]) -> Tiling:
    """Checks a tiling on test photos. Returns it with only the layouts that photos reach, each with its prompt text."""
    levels = 255 * np.abs(np.resize(tiling["std"], 3)).astype(np.float32).reshape(3, 1, 1)
    texts: dict[tuple[int, int], str] = {}
    for size in _test_sizes(tiling):
        sample, photo = sample_of(size), f"a photo of {size[0]}x{size[1]}"
        tiles, _ = _core.cut_tiles(tiling, sample.pixels)
        if tiles.shape != sample.tiles.shape:
            raise _MismatchError(f"{photo} becomes {list(sample.tiles.shape)}, and not {list(tiles.shape)}")
        apart = np.abs(tiles - sample.tiles) * levels
        if not (apart.max() <= _MOST_LEVELS_APART and apart.mean() <= _MEAN_LEVELS_APART):
            raise _MismatchError(f"the pixels of {photo} differ by up to {apart.max():.0f} of 255")
        if texts.setdefault(_core.tile_grid(tiling, *size), sample.text) != sample.text:
            raise _MismatchError(f"the prompt for {photo} depends on more than its grid of tiles")
    grids = [(layout["rows"], layout["columns"]) for layout in tiling["layouts"]]
    layouts = [{"rows": grid[0], "columns": grid[1], "text": texts[grid]} for grid in grids if grid in texts]
    return {**tiling, "layouts": layouts}


def _matching_tiling(processor: Any) -> Tiling:
    if getattr(processor, "image_processor", None) is None or not getattr(processor, "image_token", None):
        raise _MismatchError("it has no image processor, or no placeholder for a photo")
    sample_of = functools.lru_cache(maxsize=2)(functools.partial(_sample, processor))
    height, width = sample_of(_FIRST_SIZE).tiles.shape[-2:]
    mismatches = []
    for candidate in _candidates(processor.image_processor, (width, height)):
        try:
            return {**_verified(candidate, sample_of), "placeholder": str(processor.image_token)}
        except _MismatchError as mismatch:
            mismatches.append(mismatch)
    raise mismatches[0]


def read_tiling(processor: Any) -> Tiling:
    """Describes a processor of `transformers`, after checking the runtime's pixels and prompt against its own."""
    try:
        return _matching_tiling(processor)
    except (_MismatchError, Error, ValueError, TypeError, LookupError, RuntimeError) as error:
        raise Error(
            f"the runtime cannot prepare photos as {type(processor).__name__} does: {error}. It can resize, pad to a "
            "square, crop the middle, and split into tiles of one size with an overview; choose another model"
        ) from None
