"""Infers which axes of a result are fixed, and which equal other axes, where an operand's shape is dynamic."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..torch.builder import Dim, Value
from .sizes import Sizes

_ELEMENTWISE = """abs acos acosh add asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or bitwise_xor cast
ceil clamp cos cosh div elu eq erf exp expm1 fake_quantize floor floor_div fmod ge gelu gelu_tanh gt hardsigmoid
hardswish isinf isnan le leaky_relu log log1p logical_not lt maximum minimum mul ne neg pow prelu reciprocal relu
remainder round rsqrt shift_left shift_right sigmoid sign silu sin sinh softplus sqrt sub tan tanh trunc trunc_div
where"""
_LIKE_FIRST_OPERAND = """batch_norm cumprod cumsum layer_norm log_softmax logcumsumexp rms_norm scatter_elements
scatter_points softmax write_slice"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())


def broadcast(sizes: Sizes, *shapes: Sequence[Dim]) -> list[Dim]:
    rank = max(map(len, shapes))
    return [sizes.broadcast([shape[axis] for shape in shapes if len(shape) >= -axis]) for axis in range(-rank, 0)]


def _windowed(op: str, image: Sequence[Dim], kernel: Sequence[Dim], window: Mapping[str, Any]) -> list[Dim | None]:
    result: list[Dim | None] = []
    for axis, size in enumerate(image):
        stride, padding = window["stride"][axis], window["pad_before"][axis] + window["pad_after"][axis]
        extent = (kernel[axis] - 1) * window["dilation"][axis] + 1
        if op == "conv_transpose":
            result.append((size - 1) * stride + extent - padding)
        else:
            result.append(None if window.get("ceil_mode") else (size + padding - extent) // stride + 1)
    return result


def shape_of(sizes: Sizes, op: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> list[Any] | None:
    """Returns a result's shape.

    None, for one axis or for the whole shape, means that it must be measured at run time.
    """
    shapes = [value.shape for value in inputs]
    first, axis = shapes[0] if shapes else [], attributes.get("axis", 0)
    if op in ELEMENTWISE:
        return broadcast(sizes, *shapes)
    if op in _LIKE_FIRST_OPERAND.split():
        return first
    match op:
        case "reshape" | "expand":
            return list(attributes["shape"])
        case "transpose":
            return [first[i] for i in attributes["order"]]
        case "slice":
            return [*first[:axis], attributes["length"], *first[axis + 1 :]]
        case "concat":
            columns = [list(column) for column in zip(*shapes, strict=True)]
            agreed = [next((size for size in column if isinstance(size, int)), column[0]) for column in columns]
            return [*agreed[:axis], sum(columns[axis]), *agreed[axis + 1 :]]
        case "pad":
            return [sum(parts) for parts in zip(first, attributes["before"], attributes["after"], strict=True)]
        case "iota" | "random":
            return [attributes["length"]]
        case "nonzero":
            return [attributes["count"], len(first)]
        case "argsort":
            return [*first[:-1], attributes["count"]]
        case "sum" | "mean" | "prod" | "amax" | "amin" | "argmax" | "argmin":
            return [1 if i in attributes.get("axes", [axis]) else size for i, size in enumerate(first)]
        case "gather":
            return [*first[:axis], *shapes[1], *first[axis + 1 :]]
        case "gather_elements":
            return shapes[1]
        case "gather_points":
            return [*shapes[1], *first[len(shapes) - 1 :]]
        case "matmul":
            return [*broadcast(sizes, first[:-2], shapes[1][:-2]), first[-2], shapes[1][-1]]
        case "linear":
            return [*first[:-1], shapes[1][0]]
        case "attention":
            return [*first[:-1], shapes[2][-1]]
        case "conv" | "conv_transpose":
            return [first[0], shapes[1][0], *_windowed(op, first[2:], shapes[1][2:], attributes)]
        case "max_pool" | "avg_pool" | "argmax_pool":
            return [*first[:2], *_windowed(op, first[2:], attributes["kernel"], attributes)]
        case "resize" | "adaptive_avg_pool" | "adaptive_max_pool":
            return [*first[:2], *attributes["size"]]
        case "grid_sample":
            return [*first[:2], *shapes[1][1:-1]]
    return None
