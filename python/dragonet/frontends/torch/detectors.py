"""Lets torch.export trace torchvision's detectors.

A few of their helper functions branch or loop on the number of boxes, which export cannot know. During export, each is
replaced by a function that computes the same result for any number, zero included. The check then compares the graph
with the unpatched model.
"""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any
from unittest import mock

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._library.fake_impl import FakeImplCtx
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from .symbols import example_number

_DETECTION = "torchvision.models.detection"
_TORCHS_BATCH_NORM = F.batch_norm


@torch.library.custom_op("dragonet::batched_nms", mutates_args=())
def _batched_nms_op(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    kept: Tensor = sys.modules["torchvision.ops"].batched_nms(boxes, scores, classes, threshold)
    return kept


@_batched_nms_op.register_fake
def _(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: float) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@torch.library.custom_op("dragonet::resized_argmax", mutates_args=())
def _resized_argmax(maps: Tensor, sizes: Tensor) -> Tensor:
    peaks = maps.new_empty(maps.shape[:2], dtype=torch.int64)
    for i, size in enumerate(sizes.tolist()):
        peaks[i] = F.interpolate(maps[i][:, None], size, mode="bicubic").flatten(1).argmax(1)
    return peaks


@_resized_argmax.register_fake
def _(maps: Tensor, sizes: Tensor) -> Tensor:
    return maps.new_empty(maps.shape[:2], dtype=torch.int64)


def _batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Any:
    """This code runs with torchvision's globals, so it may use no global but `torch`."""
    return torch.ops.dragonet.batched_nms(boxes.detach(), scores.detach(), idxs, iou_threshold)


def _at_most(tensor: Tensor, count: int, axis: int) -> Any:
    return torch.sym_min(count, tensor.shape[axis])


def _resize(image: Tensor, least: int, most: int, target: Any = None, fixed_size: Any = None) -> tuple[Tensor, Any]:
    """torchvision uses Python's `min`, which would tie the trace to the aspect ratio of the example."""
    sides = image.shape[-2:]
    scale = torch.sym_min(least / torch.sym_min(*sides), most / torch.sym_max(*sides))
    size = [torch.sym_int(side * scale) for side in sides] if fixed_size is None else fixed_size[::-1]
    return F.interpolate(image[None], size, mode="bilinear")[0], target


def _batch_images(transform: Any, images: Sequence[Tensor], size_divisible: int = 32) -> Tensor:
    """torchvision copies each image into a tensor of zeros, which an NPU does far more slowly than padding."""
    larger: Any = torch.sym_max
    largest = (functools.reduce(larger, (image.shape[axis] for image in images)) for axis in (1, 2))
    height, width = ((side + size_divisible - 1) // size_divisible * size_divisible for side in largest)
    return torch.stack([F.pad(image, (0, width - image.shape[2], 0, height - image.shape[1])) for image in images])


def _decode(coder: Any, codes: Tensor, boxes: Sequence[Tensor]) -> Any:
    anchors = torch.cat(list(boxes))
    width = codes.shape[1] if codes.dim() == 2 else -1
    decoded = coder.decode_single(codes.reshape(anchors.shape[0], width), anchors)
    return decoded.reshape(anchors.shape[0], decoded.shape[1] // 4, 4)


def _pyramid_scales(
    features: Sequence[Tensor], image_shapes: Sequence[Sequence[int]], canonical_scale: int, canonical_level: int
) -> tuple[list[float], Any]:
    """torchvision passes these numbers through tensors, where export would lose their values."""
    height = max(example_number(shape[0]) for shape in image_shapes)
    levels = [-round(math.log2(example_number(feature.shape[-2]) / height)) for feature in features]
    mapper = sys.modules["torchvision.ops.poolers"].LevelMapper(levels[0], levels[-1], canonical_scale, canonical_level)
    return [2.0**-level for level in levels], mapper


def _pyramid_roi_align(
    features: Sequence[Tensor],
    boxes: Sequence[Tensor],
    size: Sequence[int],
    samples: int,
    scales: Sequence[float],
    mapper: Any,
) -> Any:
    poolers = sys.modules["torchvision.ops.poolers"]
    regions = poolers._convert_to_roi_format(boxes)
    if len(features) == 1:
        return poolers.roi_align(features[0], regions, size, scales[0], samples)
    levels = mapper(boxes)
    members = [torch.where(levels == level)[0] for level in range(len(features))]
    pooled = [
        poolers.roi_align(feature, regions[item], size, scale, samples)
        for feature, item, scale in zip(features, members, scales, strict=True)
    ]
    # One gather puts the rows back in order. A region that belongs to no level gets row 0, which is zeros.
    order = torch.cat(members)
    rows = torch.zeros_like(levels).index_put((order,), torch.arange(order.shape[0]) + 1)
    return torch.cat([features[0].new_zeros(1, *pooled[0].shape[1:]), *pooled])[rows]


def _pasting_weights(first: Tensor, last: Tensor, pixels: int, cells: int) -> Tensor:
    """Returns [boxes, pixels, cells]: each mask cell's weight in each pixel, with the mask stretched over a box."""
    first, last = first[:, None], last[:, None]
    pixel = torch.arange(pixels, dtype=first.dtype)
    source = ((pixel - first + 0.5) * (cells / (last - first + 1).clamp(min=1)) - 0.5).clamp(0, cells - 1)
    weights = (1 - (source[..., None] - torch.arange(cells, dtype=first.dtype)).abs()).clamp(min=0)
    is_inside = (pixel - first + 1).clamp(0, 1) * (last - pixel + 1).clamp(0, 1)
    return weights * is_inside[..., None]


def _paste_masks(masks: Tensor, boxes: Tensor, image_shape: Sequence[int], padding: int = 1) -> Tensor:
    heads = sys.modules[f"{_DETECTION}.roi_heads"]
    masks, scale = heads.expand_masks(masks, padding)
    left, top, right, bottom = heads.expand_boxes(boxes, scale).trunc().unbind(1)
    down = _pasting_weights(top, bottom, image_shape[0], masks.shape[-2])
    across = _pasting_weights(left, right, image_shape[1], masks.shape[-1])
    return torch.bmm(torch.bmm(down, masks[:, 0]), across.transpose(1, 2))[:, None]


def _keypoints(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    count, points = maps.shape[:2]
    extents = (boxes[:, 2:] - boxes[:, :2]).clamp(min=1)
    sizes = extents.ceil()
    whole = sizes.long()
    peaks = _resized_argmax(maps.detach(), whole.flip(1))
    centres = torch.stack([peaks % whole[:, :1], peaks // whole[:, :1]], 2) + 0.5
    # Sampling the small map at the peak gives the value that the resized map has there.
    grid = (centres / sizes[:, None] * 2 - 1).reshape(count * points, 1, 1, 2)
    planes = maps.reshape(count * points, 1, *maps.shape[2:])
    scores = F.grid_sample(planes, grid, mode="bicubic", padding_mode="border", align_corners=False)
    places = centres * (extents / sizes)[:, None] + boxes[:, None, :2]
    return torch.cat([places, torch.ones_like(places[..., :1])], 2), scores.reshape(count, points)


def _batch_norm(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """PyTorch's version branches on whether the batch is empty, which export cannot know in a detector's head.

    nn.BatchNorm passes seven arguments after the input, of which the fifth is `training`.
    """
    if len(args) != 7 or args[4] or not free_unbacked_symbols(input.shape[0]):
        return _TORCHS_BATCH_NORM(input, *args, **kwargs)
    mean, variance, weight, bias, _, momentum, epsilon = args
    return torch.ops.aten._native_batch_norm_legit_no_training(input, weight, bias, mean, variance, momentum, epsilon)[
        0
    ]


_REPLACEMENTS = {
    "torch.nn.functional.batch_norm": _batch_norm,
    "torchvision.ops.poolers._setup_scales": _pyramid_scales,
    "torchvision.ops.poolers._multiscale_roi_align": _pyramid_roi_align,
    f"{_DETECTION}._utils._topk_min": _at_most,
    f"{_DETECTION}._utils.BoxCoder.decode": _decode,
    f"{_DETECTION}.transform.GeneralizedRCNNTransform.batch_images": _batch_images,
    f"{_DETECTION}.transform._resize_image_and_masks": _resize,
    f"{_DETECTION}.transform.paste_masks_in_image": _paste_masks,
    f"{_DETECTION}.roi_heads.heatmaps_to_keypoints": _keypoints,
}


@contextlib.contextmanager
def tracing_detectors() -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        if _DETECTION in sys.modules:
            for name, replacement in _REPLACEMENTS.items():
                # Another version of torchvision may lack a function. Export then reports what it cannot trace.
                with contextlib.suppress(AttributeError):
                    undo.enter_context(mock.patch(name, replacement))
            # Models import this function by name, so patching the module is not enough: its code is swapped.
            function = sys.modules["torchvision.ops"].batched_nms
            undo.callback(setattr, function, "__code__", function.__code__)
            function.__code__ = _batched_nms.__code__
        yield


def allowing_any_count() -> contextlib.AbstractContextManager[Any]:
    """Lets torchvision's `nms` return fewer than two boxes, which the deprecated function that it calls rules out."""
    return mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size, create=True)


def photo_metadata(module: torch.nn.Module | None) -> dict[str, Any]:
    """Describes how to prepare a photo for a model that normalises and resizes images with torchvision's transform."""
    transform = getattr(module, "transform", None)
    if _DETECTION not in sys.modules or not isinstance(
        transform, sys.modules[f"{_DETECTION}.transform"].GeneralizedRCNNTransform
    ):
        return {}
    mode = "border" if transform.fixed_size is None else "squash"
    return {"photo": {"mean": [0.0] * 3, "std": [1.0] * 3, "crop": 1.0, "crop_mode": mode, "interpolation": "bilinear"}}
