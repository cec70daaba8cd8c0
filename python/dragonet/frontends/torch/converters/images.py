"""Pooling and resampling. Dragonet's operators on images take a batch axis and two or three spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, UnsupportedError, Value, product
from .layers import per_axis
from .registry import converts, fixed

Sizes = Sequence[Dim]


def _on_image(x: Value, axes: int, op: str, **attributes: Any) -> Value:
    """Applies an image operator to `x`, which has `axes` spatial axes.

    A missing batch or height is added and removed.
    """
    image = x if x.rank == axes + 2 else x.unsqueeze(0)
    result = (image.unsqueeze(2) if axes == 1 else image).apply(op, **attributes, channels_last=False)
    added = [0] * (x.rank < axes + 2) + [2] * (axes == 1)
    return result.squeeze(*added) if added else result


def _spatial(values: Sizes | Dim, axes: int, height: int) -> list[Dim]:
    """Returns a setting for each spatial axis. A 1-D signal becomes an image of height 1, whose setting is `height`."""
    return [height] * (axes == 1) + per_axis(values, axes)


def _window(
    axes: int, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
) -> dict[str, Any]:
    return {
        "kernel": _spatial(kernel, axes, 1),
        "stride": _spatial(stride or kernel, axes, 1),
        "dilation": _spatial(dilation, axes, 1),
        "pad_before": _spatial(padding, axes, 0),
        "pad_after": _spatial(padding, axes, 0),
        "ceil_mode": ceil_mode,
    }


def _register_pools(axes: int) -> None:
    @converts(f"max_pool{axes}d_with_indices")
    def max_pool(
        g: Builder, x: Value, kernel: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes, ceil_mode: bool
    ) -> list[Value]:
        window = _window(axes, kernel, stride, padding, dilation, ceil_mode)
        return [_on_image(x, axes, op, **window) for op in ("max_pool", "argmax_pool")]

    @converts(f"avg_pool{axes}d")
    def avg_pool(
        g: Builder,
        x: Value,
        kernel: Sizes,
        stride: Sizes,
        padding: Sizes,
        ceil_mode: bool,
        count_padding: bool,
        divisor: int | None = None,
    ) -> Value:
        window = _window(axes, kernel, stride, padding, [1], ceil_mode)
        return _on_image(x, axes, "avg_pool", **window, count_padding=count_padding, divisor=divisor or 0)

    @converts(f"_adaptive_avg_pool{axes}d", f"adaptive_avg_pool{axes}d")
    def adaptive_avg_pool(g: Builder, x: Value, size: Sizes) -> Value:
        return _on_image(x, axes, "adaptive_avg_pool", size=_spatial(size, axes, 1))

    @converts(f"adaptive_max_pool{axes}d")
    def adaptive_max_pool(g: Builder, x: Value, size: Sizes) -> list[Value]:
        return [
            _on_image(x, axes, op, size=_spatial(size, axes, 1)) for op in ("adaptive_max_pool", "adaptive_argmax_pool")
        ]


for _axes in (1, 2, 3):
    _register_pools(_axes)


def _resize_arguments(g: Builder, x: Value, size: Sizes | None, scales: Sequence[Any]) -> tuple[list[Dim], list[float]]:
    """Returns the output sizes and the scales.

    PyTorch passes either one optional list, or an optional scale per axis.
    """
    given = list(scales[0] or []) if len(scales) == 1 and not isinstance(scales[0], float) else list(scales)
    if not all(isinstance(scale, int | float | None) for scale in given):
        raise UnsupportedError("a scale factor cannot be dynamic; give the size instead")
    sizes = (
        list(size) if size is not None else [g.floor(old, scale) for old, scale in zip(x.shape[2:], given, strict=True)]
    )
    if not any(given):
        return sizes, []
    pairs = zip(given, sizes, x.shape[2:], strict=True)
    return sizes, [float(scale or fixed(new, "a size") / fixed(old, "a size")) for scale, new, old in pairs]


def _as_bytes(x: Value) -> Value:
    return (x + 0.5).apply("floor").apply("clamp", alpha=0, beta=255)


def _in_fixed_point(weights: torch.Tensor) -> torch.Tensor:
    """Rounds weights as PyTorch does for uint8 images: to int16, scaled by the largest power of two up to 2^22."""
    bits = next((bits for bits in range(22) if weights.max() * 2 ** (bits + 1) + 0.5 >= 2**15), 22)
    rounded: torch.Tensor = weights.sign() * (weights.abs() * 2**bits + 0.5).floor() / 2**bits
    return rounded


def _resize_by_matmuls(
    g: Builder, x: Value, kernel: Callable[..., torch.Tensor], size: Sizes, align_corners: bool, scales: Sequence[Any]
) -> Value:
    """Resizes the width and then the height, each by a matmul.

    The matrix is the result of resizing the identity with PyTorch's own `kernel`.
    """
    of_bytes = not x.dtype.is_floating_point
    result = x.to(torch.float64 if x.dtype == torch.float64 else torch.float32)
    for axis in (1, 0):
        old, new = fixed(x.shape[2 + axis], "an antialiased size"), fixed(size[axis], "an antialiased size")
        if of_bytes and old == new:
            continue
        identity = torch.eye(old, dtype=torch.float64 if of_bytes else result.dtype)[None, None]
        matrix = kernel(identity, [old, new], align_corners, None, scales[axis])[0, 0]
        matrix = _in_fixed_point(matrix).float() if of_bytes else matrix
        result = result.move(2 + axis, -1).apply("matmul", g.constant(matrix)).move(-1, 2 + axis)
        result = _as_bytes(result) if of_bytes else result
    return result


def _resizer(mode: str) -> Callable[..., Value]:
    def resize(g: Builder, x: Value, size: Sizes | None, *rest: Any) -> Value:
        align_corners, *scales = (False, *rest) if mode.startswith("nearest") else rest
        axes = x.rank - 2
        sizes, factors = _resize_arguments(g, x, size, scales)
        if sizes == x.shape[2:] and not factors:
            return x
        for axis, (old, new) in enumerate(zip(x.shape[2:], sizes, strict=True)):
            # Whatever the scale, PyTorch copies an axis that keeps its size, and repeats one that doubles.
            if factors and mode != "nearest_exact" and new == old and (mode != "cubic" or sizes == x.shape[2:]):
                factors[axis] = 1.0
            if factors and mode == "nearest" and isinstance(old, int) and new == 2 * old:
                factors[axis] = 2.0
        factors = [1.0] * (axes == 1) + factors if factors else []
        settings = {"mode": mode, "align_corners": align_corners}
        if x.dtype != torch.uint8 or axes != 2 or mode.startswith("nearest"):
            return _on_image(x, axes, "resize", size=_spatial(sizes, axes, 1), scales=factors, **settings)
        if all(isinstance(length, int) for length in (*x.shape[2:], *sizes)):
            kernel = torch.ops.aten.upsample_bicubic2d if mode == "cubic" else torch.ops.aten.upsample_bilinear2d
            return _resize_by_matmuls(g, x, kernel, sizes, align_corners, factors or [None, None])
        # With dynamic sizes there is no fixed matrix. The weights stay unrounded, so a few bytes come out off by one.
        for size, step_scales in (([x.shape[2], sizes[1]], [1.0, *factors[1:]]), (sizes, [*factors[:1], 1.0])):
            x = _as_bytes(
                _on_image(
                    x.to(torch.float32), 2, "resize", size=size, scales=step_scales if factors else [], **settings
                )
            )
        return x

    return resize


converts(*(f"upsample_nearest{axes}d" for axes in (1, 2, 3)))(_resizer("nearest"))
converts(*(f"_upsample_nearest_exact{axes}d" for axes in (1, 2, 3)))(_resizer("nearest_exact"))
converts("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d")(_resizer("linear"))
converts("upsample_bicubic2d")(_resizer("cubic"))


@converts("_upsample_bilinear2d_aa.default", "_upsample_bicubic2d_aa.default")
def resize_with_antialias(g: Builder, x: Value, size: Sizes, align_corners: bool, *scales: float | None) -> Value:
    assert callable(g.node.target)
    return _resize_by_matmuls(g, x, g.node.target, size, align_corners, scales)


@converts("grid_sampler_2d", "grid_sampler_3d")
def grid_sample(g: Builder, x: Value, grid: Value, mode: int, outside: int, align_corners: bool) -> Value:
    names = {"mode": ("linear", "nearest", "cubic")[mode], "outside": ("zeros", "border", "reflection")[outside]}
    return x.apply("grid_sample", grid, **names, align_corners=align_corners)


@converts("max_unpool2d", "max_unpool3d")
def max_unpool(g: Builder, x: Value, positions: Value, size: Sizes, *window: Any) -> Value:
    leading = x.shape[: -len(size)]
    planes = [product(leading), product(x.shape[-len(size) :])]
    blank = g.full([planes[0], product(size)], 0, x.dtype)
    return g.emit("scatter_elements", blank, x.reshape(*planes), positions.reshape(*planes), axis=1).reshape(
        *leading, *size
    )
