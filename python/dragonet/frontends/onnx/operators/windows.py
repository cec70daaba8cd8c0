"""Convolutions and pooling. Dragonet's images have two or three spatial axes, so a 1-D signal gets a height of 1."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ...torch.builder import Dim, Size, UnsupportedError, Value, larger, product
from ...torch.converters import layers as aten
from ..builder import FoldingBuilder
from ..nodes import Node, converts
from ..sizes import divide_up
from ..weights import symmetric
from .elementwise import activation


def _per_axis(node: Node, name: str, axes: int, default: int) -> list[Any]:
    return list(node.get(name, None) or [default] * axes)


def _halved(node: Node, totals: Sequence[Dim]) -> tuple[list[Dim], list[Dim]]:
    """Returns the padding before and after. SAME_UPPER puts an odd element at the end, and other modes at the start."""
    less = [total // 2 for total in totals]
    more = [total - half for total, half in zip(totals, less, strict=True)]
    return (less, more) if node.get("auto_pad", "") == "SAME_UPPER" else (more, less)


def _expect_covered(g: FoldingBuilder, total: Dim, least: int) -> None:
    """Refuses negative SAME padding, for which ONNX Runtime shifts or crops the windows and TensorFlow does not."""
    message = (
        f"runtimes disagree on SAME padding where a stride exceeds the window, as in {g.module}; give it explicit pads"
    )
    g.require(g.tensor(total, torch.int64).apply("ge", least), message)


def _window(
    g: FoldingBuilder, node: Node, x: Value, kernel: Sequence[Dim], transposed: bool = False
) -> dict[str, list[Dim]]:
    axes, mode = x.rank - 2, node.get("auto_pad", "NOTSET")
    strides, dilations = _per_axis(node, "strides", axes, 1), _per_axis(node, "dilations", axes, 1)
    pads = [0] * (2 * axes) if mode == "VALID" else _per_axis(node, "pads", 2 * axes, 0)
    before, after = pads[:axes], pads[axes:]
    extents = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations, strict=True)]
    rows = list(zip(x.shape[2:], strides, extents, strict=True))
    if transposed:
        extras = _per_axis(node, "output_padding", axes, 0)
        wanted = node.get("output_shape", None) or [size * stride for size, stride, _ in rows]
        if mode.startswith("SAME") or node.get("output_shape", None):
            whole = [(size - 1) * stride + extent for size, stride, extent in rows]
            totals = [full + extra - size for full, extra, size in zip(whole, extras, wanted[-axes:], strict=True)]
            if not node.get("output_shape", None):
                for (_, stride, extent), extra in zip(rows, extras, strict=True):
                    _expect_covered(g, extent + extra - stride, 0)
            before, _ = _halved(node, [larger(total, 0) for total in totals])
            after = [total - front for total, front in zip(totals, before, strict=True)]
        after = [amount - extra for amount, extra in zip(after, extras, strict=True)]
    elif mode.startswith("SAME"):
        totals = [(divide_up(size, stride) - 1) * stride + extent - size for size, stride, extent in rows]
        # Down to this total, ONNX Runtime's first window still starts at the first element.
        least = (-1 if mode == "SAME_UPPER" else -2) - ("Conv" in node.op)
        for total, (_, stride, extent) in zip(totals, rows, strict=True):
            if not g.sizes.is_nonnegative(extent - stride - least):
                _expect_covered(g, total, least)
        before, after = _halved(node, [larger(total, 0) for total in totals])
    return {"stride": strides, "dilation": dilations, "pad_before": before, "pad_after": after}


def _slide(op: str, x: Value, window: dict[str, list[Dim]], *parameters: Value, **attributes: Any) -> Value:
    if x.rank != 3:
        return x.apply(op, *parameters, **window, **attributes, channels_last=False)
    taller = {name: [0 if name.startswith("pad") else 1, *sizes] for name, sizes in window.items()}
    filters = (item.unsqueeze(2) if item.rank == 3 else item for item in parameters)
    return _slide(op, x.unsqueeze(2), taller, *filters, **attributes).squeeze(2)


@converts("Conv", "com.microsoft.FusedConv")
def conv(
    g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value | None = None, residual: Value | None = None
) -> Value:
    weight, window = symmetric(g, weight, 0), _window(g, node, x, weight.shape[2:])
    if any(isinstance(amount, Size) for amount in (*window["pad_before"], *window["pad_after"])):
        # Pad separately, since a convolution gets its weights packed ahead of time only if its attributes are fixed.
        x = x.apply("pad", before=[0, 0, *window["pad_before"]], after=[0, 0, *window["pad_after"]])
        window["pad_before"] = window["pad_after"] = [0] * (x.rank - 2)
    result = _slide(
        "conv", x, window, weight, bias or g.full(weight.shape[:1], 0, x.dtype), groups=node.get("group", 1)
    )
    result = result + residual if residual else result
    name = node.get("activation", "")
    return activation(name, list(node.get("activation_params", [])))(result) if name else result


@converts("ConvTranspose")
def conv_transpose(g: FoldingBuilder, node: Node, x: Value, weight: Value, bias: Value | None = None) -> Value:
    groups = node.get("group", 1)
    weight = symmetric(g, weight, 1) if groups == 1 else weight
    weight, window = aten.by_output_channel(weight, groups), _window(g, node, x, weight.shape[2:], transposed=True)
    return _slide("conv_transpose", x, window, weight, bias or g.full(weight.shape[:1], 0, x.dtype), groups=groups)


def _pool(g: FoldingBuilder, op: str, node: Node, x: Value, **attributes: Any) -> Value:
    kernel, is_same = node.get("kernel_shape"), node.get("auto_pad", "").startswith("SAME")
    if is_same and any(size > 1 and gap > 1 for size, gap in zip(kernel, node.get("dilations", []), strict=False)):
        raise UnsupportedError("runtimes disagree on SAME padding for a dilated pool; give it explicit pads")
    # With automatic padding, both values of ceil_mode give the same size.
    ceil_mode = bool(node.get("ceil_mode", 0)) and not is_same
    return _slide(op, x, {**_window(g, node, x, kernel), "kernel": kernel}, ceil_mode=ceil_mode, **attributes)


@converts("MaxPool")
def max_pool(g: FoldingBuilder, node: Node, x: Value) -> list[Value]:
    if not node.gives(1):
        return [_pool(g, "max_pool", node, x)]
    places, sizes = _pool(g, "argmax_pool", node, x), x.shape[2:]
    if node.get("storage_order", 0):
        places = (
            g.iota(product(sizes)).reshape(*sizes[::-1]).permute(*range(len(sizes))[::-1]).flatten().take(0, places)
        )
    planes = g.iota(product(x.shape[:2])).reshape(*x.shape[:2], *[1] * len(sizes))
    return [_pool(g, "max_pool", node, x), places + planes * product(sizes)]


@converts("AveragePool")
def average_pool(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return _pool(g, "avg_pool", node, x, count_padding=bool(node.get("count_include_pad", 0)))


@converts("LpPool", "GlobalLpPool")
def norm_pool(g: FoldingBuilder, node: Node, x: Value) -> Value:
    order = node.get("p", 2)
    powers = x.apply("abs").apply("pow", order)
    total = (
        _pool(g, "avg_pool", node, powers, divisor=1)
        if node.op == "LpPool"
        else powers.reduce("sum", *range(2, x.rank))
    )
    return total.apply("pow", 1 / order)


@converts("GlobalAveragePool", "GlobalMaxPool")
def global_pool(g: FoldingBuilder, node: Node, x: Value) -> Value:
    if x.rank == 4 and node.op == "GlobalAveragePool":
        return x.apply("adaptive_avg_pool", size=[1, 1], channels_last=False)
    return x.reduce("amax" if node.op == "GlobalMaxPool" else "mean", *range(2, x.rank))


@converts("MaxUnpool")
def max_unpool(g: FoldingBuilder, node: Node, x: Value, places: Value, wanted: Value | None = None) -> Value:
    kernel = node.get("kernel_shape")
    window = _window(g, node, x, kernel)
    rows = zip(x.shape[2:], kernel, window["stride"], window["pad_before"], window["pad_after"], strict=True)
    shape = [*x.shape[:2], *((size - 1) * stride + item - front - back for size, item, stride, front, back in rows)]
    if wanted:
        fits = wanted.apply("eq", g.vector(shape))
        if not g.computed(fits).all():
            raise UnsupportedError(
                "runtimes disagree on what its indices mean when output_shape differs from the shape that its window "
                "gives"
            )
        g.expect(fits, f"the output_shape of {g.module} must be the one that its window gives")
    return g.emit("scatter_points", g.full([product(shape)], 0, x.dtype), x.flatten(), places.flatten()).reshape(*shape)


@converts("Col2Im")
def columns_to_image(g: FoldingBuilder, node: Node, x: Value, image: Value, block: Value) -> Value:
    """Emits a transposed convolution that puts each of a block's channels at its own position."""
    kernel, sizes = g.pinned(block, "the block's shape"), g.dims(image, nonnegative=True)
    axes, taps = len(kernel), math.prod(kernel)
    window = _window(g, node, x.reshape(*[1] * (axes - 1), *x.shape), kernel)
    counts = []
    for axis, size in enumerate(sizes):
        room = (
            size
            + window["pad_before"][axis]
            + window["pad_after"][axis]
            - (kernel[axis] - 1) * window["dilation"][axis]
        )
        counts.append((room - 1) // window["stride"][axis] + 1)
        window["pad_after"][axis] -= (room - 1) % window["stride"][axis]
    batch, channels = x.shape[0], x.shape[1] // taps
    weight = g.constant(torch.eye(taps, dtype=x.dtype).reshape(1, taps, *kernel))
    planes = _slide(
        "conv_transpose", x.reshape(batch * channels, taps, *counts), window, weight, g.full([1], 0, x.dtype)
    )
    return planes.reshape(batch, channels, *sizes)
