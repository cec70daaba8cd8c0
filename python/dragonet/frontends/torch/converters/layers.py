"""Matmuls, convolutions, norms and attention."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from ..builder import Builder, Dim, Operand, UnsupportedError, Value, broadcast_shape, product
from .reductions import moments
from .registry import converts, fixed, in_fp32


def _or_filled(g: Builder, given: Value | None, size: Dim, fill: float, dtype: torch.dtype) -> Value:
    return g.full([size], fill, dtype) if given is None else given.to(dtype).reshape(size)


@converts("mm.default", "bmm.default", "matmul", "mv", "dot")
def matmul(g: Builder, a: Value, b: Value) -> Value:
    result = (a.unsqueeze(0) if a.rank == 1 else a).apply("matmul", b.unsqueeze(1) if b.rank == 1 else b)
    dropped = [axis for axis, operand in ((-2, a), (-1, b)) if operand.rank == 1]
    return result.squeeze(*dropped) if dropped else result


@converts("linear")
def linear(g: Builder, x: Value, weight: Value, bias: Value | None) -> Value:
    if weight.rank == 2 and x.dtype.is_floating_point and (bias is None or bias.shape == weight.shape[:1]):
        return x.apply("linear", weight, _or_filled(g, bias, weight.shape[0], 0, x.dtype))
    result = matmul(g, x, weight.move(0, -1))
    return result if bias is None else result.apply("add", bias)


@converts("addmm.default")
@in_fp32
def addmm(g: Builder, bias: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Value:
    result = a.apply("matmul", b).apply("mul", alpha)
    # With beta == 0, PyTorch ignores the bias even if it holds NaN.
    return result if beta == 0 else result.apply("add", bias * beta)


@converts("addbmm")
def addbmm(g: Builder, bias: Value, a: Value, b: Value, beta: Operand, alpha: Operand) -> Any:
    inner_size = a.shape[0] * a.shape[2]
    return addmm(g, bias, a.move(0, 1).reshape(a.shape[1], inner_size), b.reshape(inner_size, b.shape[2]), beta, alpha)


def _triangular_inverse(g: Builder, a: Value, upper: bool, unitriangular: bool) -> Value:
    """Inverts a triangular matrix from its diagonal blocks, whose size doubles in each iteration.

    If X is the inverse of [[P, 0], [0, Q]], then X - X @ C @ X is that of [[P, 0], [C, Q]].
    """
    size = fixed(a.shape[-1], "the size of a triangular matrix")
    rows, columns = torch.arange(size)[:, None], torch.arange(size)
    if upper:
        rows, columns = columns, rows

    def part(mask: torch.Tensor) -> Value:
        # The rest of the matrix may hold NaN, which multiplying by zero would not remove.
        return g.where(g.constant(mask), a, 0, a.dtype)

    inverse = g.constant(torch.eye(size, dtype=a.dtype))
    if not unitriangular:
        inverse = inverse / part(rows == columns).reduce("sum", -1)
    for width in (1 << power for power in range(max(size - 1, 0).bit_length())):
        corners = part((rows // width == columns // width + 1) & (columns // width % 2 == 0))
        is_identity = unitriangular and width == 1
        inverse = inverse - (corners if is_identity else matmul(g, matmul(g, inverse, corners), inverse))
    return inverse


@converts("linalg_solve_triangular")
@in_fp32
def solve_triangular(g: Builder, a: Value, b: Value, upper: bool, left: bool, unitriangular: bool) -> Value:
    inverse = _triangular_inverse(g, a, upper, unitriangular)
    result = matmul(g, inverse, b) if left else matmul(g, b, inverse)
    # A 1x1 unitriangular matrix is never read, but its batch shape still broadcasts.
    return result.expand(*broadcast_shape(a.shape[:-2], b.shape[:-2]), *b.shape[-2:])


def per_axis(values: Sequence[Dim] | Dim, count: int) -> list[Dim]:
    """Returns one value for each of `count` spatial axes. PyTorch lets one number stand for all of them."""
    given = list(values) if isinstance(values, Sequence) else [values]
    return given * count if len(given) == 1 else given


def by_output_channel(weight: Value, groups: int) -> Value:
    """Reorders a transposed convolution's weight to Dragonet's layout, [outputs, inputs / groups, *kernel]."""
    inputs, outputs, *kernel = weight.shape
    by_group = weight.reshape(groups, inputs // groups, outputs, *kernel).move(1, 2)
    return by_group.reshape(outputs * groups, inputs // groups, *kernel)


@converts("convolution")
def convolution(
    g: Builder,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[Dim],
    padding: Sequence[Dim],
    dilation: Sequence[Dim],
    transposed: bool,
    output_padding: Sequence[Dim],
    groups: int,
) -> Value:
    stride, padding, dilation, extra = (
        per_axis(values, x.rank - 2) for values in (stride, padding, dilation, output_padding)
    )
    if x.rank == 3:
        image, filters = x.unsqueeze(2), weight.unsqueeze(2)
        return convolution(
            g, image, filters, bias, [1, *stride], [0, *padding], [1, *dilation], transposed, [0, *extra], groups
        ).squeeze(2)
    after = list(padding)
    if transposed:
        weight = by_output_channel(weight, groups)
        after = [amount - more for amount, more in zip(padding, extra, strict=True)]
    x = x if x.dtype.is_floating_point or x.dtype.is_complex else x.to(torch.float64)
    window = {"stride": stride, "dilation": dilation, "pad_before": padding, "pad_after": after}
    bias = _or_filled(g, bias, weight.shape[0], 0, x.dtype)
    return x.apply(
        "conv_transpose" if transposed else "conv", weight, bias, **window, groups=groups, channels_last=False
    )


@converts("_softmax")
def softmax(g: Builder, x: Value, axis: int, half_to_float: bool) -> Value:
    return x.to(g.dtype).at_least_1d().apply("softmax", axis=x.axis(axis)).reshape(*x.shape)


@converts("_log_softmax")
def log_softmax(g: Builder, x: Value, axis: int, half_to_float: bool) -> Value:
    return x.to(g.dtype).at_least_1d().apply("log_softmax", axis=x.axis(axis)).reshape(*x.shape)


def _normalize_rows(
    g: Builder, op: str, x: Value, axes: int, weight: Value | None, bias: Value | None, epsilon: float
) -> Value:
    kept = x.shape[: x.rank - axes]
    size = product(x.shape[x.rank - axes :])
    parameters = (_or_filled(g, weight, size, 1, x.dtype), _or_filled(g, bias, size, 0, x.dtype))
    return x.reshape(*kept, size).apply(op, *parameters, epsilon=epsilon).reshape(*x.shape)


def _statistics(x: Value, axes: Sequence[int], epsilon: float) -> tuple[Value, Value]:
    """Returns the mean and the reciprocal of the standard deviation.

    A norm returns them too, but few models use them.
    """
    mean, _, variance = moments(x, axes)
    return mean, (variance + epsilon).apply("rsqrt")


@converts("native_layer_norm")
@in_fp32
def layer_norm(
    g: Builder, x: Value, shape: Sequence[Dim], weight: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    result = _normalize_rows(g, "layer_norm", x, len(shape), weight, bias, epsilon)
    mean, scale = _statistics(x, range(x.rank - len(shape), x.rank), epsilon)
    return [result, g.full(mean.shape, 0, x.dtype) if 0 in shape else mean, scale]


@converts("rms_norm")
@in_fp32
def rms_norm(g: Builder, x: Value, shape: Sequence[Dim], weight: Value | None, epsilon: float | None) -> Value:
    return _normalize_rows(
        g, "rms_norm", x, len(shape), weight, None, torch.finfo(x.dtype).eps if epsilon is None else epsilon
    )


def _by_channel(x: Value, weight: Value | None, bias: Value | None) -> Value:
    shape = [x.shape[1], *[1] * (x.rank - 2)]
    result = x if weight is None else x * weight.reshape(*shape)
    return result if bias is None else result.apply("add", bias.reshape(*shape))


@converts("native_group_norm")
@in_fp32
def group_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: Dim,
    channels: Dim,
    pixels: Dim,
    groups: int,
    epsilon: float,
) -> list[Value]:
    rows = x.reshape(batch, groups, channels // groups * pixels)
    result = _normalize_rows(g, "layer_norm", rows, 1, None, None, epsilon).reshape(*x.shape)
    return [
        _by_channel(result, weight, bias),
        *(value.reshape(batch, groups) for value in _statistics(rows, [2], epsilon)),
    ]


@converts("_native_batch_norm_legit_no_training")
@in_fp32
def batch_norm(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    parameters = (_or_filled(g, weight, x.shape[1], 1, x.dtype), _or_filled(g, bias, x.shape[1], 0, x.dtype))
    unused = g.full([0], 0, x.dtype)
    return [x.apply("batch_norm", *parameters, mean, variance, epsilon=epsilon), unused, unused]


@converts("_native_batch_norm_legit.no_stats")
@in_fp32
def norm_by_batch(
    g: Builder, x: Value, weight: Value | None, bias: Value | None, training: bool, momentum: float, epsilon: float
) -> list[Value]:
    by_channel = x.move(1, 0)
    result = _normalize_rows(g, "layer_norm", by_channel, x.rank - 1, None, None, epsilon).move(0, 1)
    statistics = _statistics(by_channel, range(1, x.rank), epsilon)
    return [_by_channel(result, weight, bias), *(value.reshape(x.shape[1]) for value in statistics)]


@converts("_native_batch_norm_legit_functional")
@in_fp32
def batch_norm_with_update(
    g: Builder,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Any]:
    if not training:
        return [*batch_norm(g, x, weight, bias, mean, variance, momentum, epsilon), mean, variance]
    new_mean, _, new_variance = moments(x, [0, *range(2, x.rank)], correction=1)
    updated = [
        old * (1 - momentum) + new.reshape(*old.shape) * momentum
        for old, new in ((mean, new_mean), (variance, new_variance))
    ]
    return [*norm_by_batch(g, x, weight, bias, training, momentum, epsilon), *updated]


@converts("scaled_dot_product_attention")
def attention(
    g: Builder,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Value:
    if dropout:
        raise UnsupportedError("attention with dropout is for training; call model.eval(), or pass dropout_p=0")
    inner_size = fixed(q.shape[-1], "the size of an attention head")
    inner_axes = 3 if grouped and q.rank >= 3 else 2
    batch = broadcast_shape(*(x.shape[:-inner_axes] for x in (q, k, v)))
    leading = batch + q.shape[-inner_axes:-2]

    def as_4d(x: Value) -> Value:
        x = x.expand(*batch, *x.shape[-inner_axes:])
        return x.reshape(product(x.shape[:-3]), *([1, *x.shape][-3:]))

    inputs = [as_4d(k), as_4d(v)]
    if mask is not None:
        mask = g.where(mask, 0, -math.inf, q.dtype) if mask.dtype == torch.bool else mask
        if len(leading) > 2:
            mask = mask.expand(*leading[:-1], *[1, 1, *mask.shape][-3:])
            mask = mask.reshape(product(leading[:-1]), *mask.shape[-3:])
        inputs.append(mask)
    scale = 1 / math.sqrt(max(inner_size, 1)) if scale is None else scale
    return as_4d(q).apply("attention", *inputs, scale=scale, causal=causal).reshape(*leading, q.shape[-2], v.shape[-1])


@converts("dragonet::cached_attention")
def _cached_attention(g: Builder, *arguments: Any) -> Value:
    *tensors, scale, window, scales, softcap, ring = arguments
    return g.emit("cached_attention", *tensors, *scales, scale=scale, window=window, softcap=softcap, ring=ring)


@converts("dragonet::cache_update")
def _cache_update(g: Builder, cache: Value, rows: Value, position: Value, ring: bool) -> Value:
    return g.emit("cache_update", cache, rows, position, ring=ring)


@converts("dragonet::routed_linear")
def _routed_linear(g: Builder, x: Value, weight: Value, choices: Value, bias: Value | None) -> Value:
    experts, outputs, inputs = (fixed(size, "the shape of the experts' weight") for size in weight.shape)
    bias = _or_filled(g, bias, experts * outputs, 0, x.dtype)
    stacked = weight.reshape(experts * outputs, inputs)
    return g.emit("routed_linear", x, stacked, bias, choices.to(torch.int64), experts=experts)
