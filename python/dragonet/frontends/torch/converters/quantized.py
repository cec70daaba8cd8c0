"""Models that are already quantized: PT2E's quantize and dequantize operators, and fake quantization.

A quantize followed by its dequantize becomes one fake_quantize node, and the scales of constants are recorded, so that
the compiler can compute with the model's own integers. Everything else becomes plain arithmetic. `least` and `most` are
PyTorch's quant_min and quant_max, and `qparams` is (scale, zero point, least, most).
"""

from typing import Any

import torch

from ..builder import Builder, Operand, Value
from .registry import converts


def _number(operand: Any) -> Any:
    """Returns a one-element constant as a Python number, and anything else unchanged."""
    is_number = isinstance(operand, Value) and operand.constant is not None and operand.constant.numel() == 1
    return operand.constant.item() if is_number else operand


def _quantized(x: Value, scale: Operand, zero_point: Operand, least: Operand, most: Operand) -> Value:
    """Returns the quantized values, as floats. Like PyTorch, it multiplies by the scale's reciprocal."""
    inverse = scale.to(torch.float32).apply("reciprocal") if isinstance(scale, Value) else 1 / scale  # type: ignore[operator]
    return ((x.to(torch.float32) * inverse).apply("round") + zero_point).apply("maximum", least).apply("minimum", most)


def _dequantized(integers: Value, scale: Operand, zero_point: Operand) -> Value:
    return (integers.to(torch.float32) - zero_point) * scale


def record_scales(g: Builder, scales: Any, zero_points: Any, least: Any, most: Any) -> None:
    """Records a quantized constant's scales for the compiler, if they are fixed and share one zero point."""
    scales, zero_points = (getattr(operand, "constant", operand) for operand in (scales, zero_points))
    if scales is None or zero_points is None or not isinstance(least, int) or not isinstance(most, int):
        return
    distinct = torch.as_tensor(zero_points).unique().tolist()
    if len(distinct) == 1 and most - least < 2**16:
        values = torch.as_tensor(scales, dtype=torch.float32).flatten().tolist()
        g.given_scales.append({"scales": values, "least": least - int(distinct[0]), "most": most - int(distinct[0])})


def _fake_quantized(g: Builder, x: Value, *qparams: Any) -> Value:
    """Quantizes and dequantizes `x`, with one fake_quantize node if the parameters allow that."""
    scale, zero_point, least, most = map(_number, qparams)
    is_fixed = not any(isinstance(operand, Value) for operand in (scale, zero_point, least, most))
    if x.constant is not None:
        record_scales(g, scale, zero_point, least, most)
    if (
        x.constant is not None
        or not is_fixed
        or most - least >= 2**16
        or not least <= zero_point <= most
        or not 1e-30 < scale < 1e30
    ):
        return _dequantized(_quantized(x, scale, zero_point, least, most), scale, zero_point)
    bits = 8 if most - least < 2**8 else 16
    x = x.to(torch.float32)
    scale = torch.tensor(scale, dtype=torch.float32).item()
    # The model may use fewer than 2^bits values. The unused ones are split between the ends, as -127..127 omits -128.
    spare = 2**bits - 1 - (most - least)
    if spare:
        x = x.apply("clamp", alpha=(least - zero_point) * scale, beta=(most - zero_point) * scale)
    return x.apply(
        "fake_quantize",
        bits=bits,
        scale=scale,
        zero=int(zero_point) - least + (spare + 1) // 2 * (zero_point > least),
    )


@converts("quantized_decomposed::quantize_per_tensor")
def quantize(g: Builder, x: Value, *qparams: Any) -> Value:
    integers = _quantized(x, *map(_number, qparams)).to(g.dtype)
    integers.quantized_from = x, [_number(operand) for operand in qparams]
    return integers


@converts("quantized_decomposed::dequantize_per_tensor")
def dequantize(
    g: Builder, integers: Value, scale: Any, zero_point: Any, least: Any, most: Any, out_dtype: Any
) -> Value:
    qparams = [_number(operand) for operand in (scale, zero_point, least, most)]
    if integers.quantized_from is not None and integers.quantized_from[1] == qparams:
        return _fake_quantized(g, integers.quantized_from[0], *qparams)
    if integers.constant is not None:
        record_scales(g, *qparams)
    return _dequantized(integers, *qparams[:2])


def _along(x: Value, axis: int, parameter: Value | None) -> Operand:
    return 0 if parameter is None else parameter.reshape(parameter.shape[0], *[1] * (x.rank - 1 - x.axis(axis)))


@converts("quantized_decomposed::quantize_per_channel")
def quantize_channels(
    g: Builder, x: Value, scales: Value, zero_points: Value, axis: int, least: int, most: int
) -> Value:
    return _quantized(x, _along(x, axis, scales), _along(x, axis, zero_points), least, most)


@converts("quantized_decomposed::dequantize_per_channel")
def dequantize_channels(
    g: Builder, integers: Value, scales: Value, zero_points: Value | None, axis: int, least: int, most: int, *rest: Any
) -> Value:
    record_scales(g, scales, 0 if zero_points is None else zero_points, least, most)
    return _dequantized(integers, _along(integers, axis, scales), _along(integers, axis, zero_points))


@converts("fake_quantize_per_tensor_affine")
def fake_quantize(g: Builder, x: Value, *qparams: Any) -> Value:
    return _fake_quantized(g, x, *qparams)


@converts("fake_quantize_per_channel_affine", "quantized_decomposed::fake_quant_per_channel")
def fake_quantize_channels(g: Builder, x: Value, *qparams: Any) -> Value:
    return dequantize_channels(g, quantize_channels(g, x, *qparams), *qparams)


@converts("quantized_decomposed::choose_qparams", "quantized_decomposed::choose_qparams_symmetric")
def choose_qparams(g: Builder, x: Value, least: int, most: int, smallest_scale: float) -> list[Value]:
    """Returns the scale and the zero point that dynamic quantization chooses for a tensor."""
    flat = x.to(torch.float32).flatten()
    low, high = flat.reduce("amin", 0).apply("minimum", 0), flat.reduce("amax", 0).apply("maximum", 0)
    shape = g.result[0].shape
    if "symmetric" in str(g.node.target):
        scale = (high.apply("maximum", low * -1) / ((most - least) / 2)).apply("maximum", smallest_scale)
        return [scale.reshape(*shape), g.full(shape, 0, torch.int64)]
    scale = ((high - low) / (most - least)).apply("maximum", smallest_scale)
    zero_point = (least - (low / scale).apply("round")).apply("clamp", alpha=least, beta=most)
    return [scale.reshape(*shape), zero_point.reshape(*shape)]
