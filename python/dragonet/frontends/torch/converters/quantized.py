"""Models that come quantized: PT2E's quantize and dequantize operators, and fake quantization.

A quantize that is dequantized again becomes one rounding, and the steps of constants are noted, so that the compiler
can compute on the model's own integers. Whatever is left is plain arithmetic.
"""

from typing import Any

import torch

from ..builder import Builder, Operand, Value
from .registry import converts


def _number(operand: Any) -> Any:
    """A constant of one element as a number."""
    is_number = isinstance(operand, Value) and operand.constant is not None and operand.constant.numel() == 1
    return operand.constant.item() if is_number else operand


def _steps(x: Value, scale: Operand, zero: Operand, least: Operand, most: Operand) -> Value:
    """The codes, as floats. PyTorch multiplies by the scale's reciprocal."""
    inverse = scale.to(torch.float32).apply("reciprocal") if isinstance(scale, Value) else 1 / scale  # type: ignore[operator]
    return ((x.to(torch.float32) * inverse).apply("round") + zero).apply("maximum", least).apply("minimum", most)


def _real(codes: Value, scale: Operand, zero: Operand) -> Value:
    return (codes.to(torch.float32) - zero) * scale


def note_scales(g: Builder, scales: Any, zeros: Any, least: Any, most: Any) -> None:
    scales, zeros = (getattr(operand, "constant", operand) for operand in (scales, zeros))
    if scales is None or zeros is None or not isinstance(least, int) or not isinstance(most, int):
        return
    distinct = torch.as_tensor(zeros).unique().tolist()
    if len(distinct) == 1 and most - least < 2**16:
        steps = torch.as_tensor(scales, dtype=torch.float32).flatten().tolist()
        g.given_scales.append({"scales": steps, "least": least - int(distinct[0]), "most": most - int(distinct[0])})


def _rounded(g: Builder, x: Value, *grid: Any) -> Value:
    scale, zero, least, most = map(_number, grid)
    is_fixed = not any(isinstance(operand, Value) for operand in (scale, zero, least, most))
    if x.constant is not None:
        note_scales(g, scale, zero, least, most)
    if (
        x.constant is not None
        or not is_fixed
        or most - least >= 2**16
        or not least <= zero <= most
        or not 1e-30 < scale < 1e30
    ):
        return _real(_steps(x, scale, zero, least, most), scale, zero)
    bits = 8 if most - least < 2**8 else 16
    x = x.to(torch.float32)
    scale = torch.tensor(scale, dtype=torch.float32).item()
    # Codes that the model leaves unused are shared between the two ends, as -128 is left out of -127 to 127.
    spare = 2**bits - 1 - (most - least)
    if spare:
        x = x.apply("clamp", alpha=(least - zero) * scale, beta=(most - zero) * scale)
    return x.apply("fake_quantize", bits=bits, scale=scale, zero=int(zero) - least + (spare + 1) // 2 * (zero > least))


@converts("quantized_decomposed::quantize_per_tensor")
def quantize(g: Builder, x: Value, *grid: Any) -> Value:
    codes = _steps(x, *map(_number, grid)).to(g.dtype)
    codes.quantized_from = x, [_number(operand) for operand in grid]
    return codes


@converts("quantized_decomposed::dequantize_per_tensor")
def dequantize(g: Builder, codes: Value, scale: Any, zero: Any, least: Any, most: Any, out_dtype: Any) -> Value:
    grid = [_number(operand) for operand in (scale, zero, least, most)]
    if codes.quantized_from is not None and codes.quantized_from[1] == grid:
        return _rounded(g, codes.quantized_from[0], *grid)
    if codes.constant is not None:
        note_scales(g, *grid)
    return _real(codes, *grid[:2])


def _along(x: Value, axis: int, parameter: Value | None) -> Operand:
    return 0 if parameter is None else parameter.reshape(parameter.shape[0], *[1] * (x.rank - 1 - x.axis(axis)))


@converts("quantized_decomposed::quantize_per_channel")
def quantize_channels(g: Builder, x: Value, scales: Value, zeros: Value, axis: int, least: int, most: int) -> Value:
    return _steps(x, _along(x, axis, scales), _along(x, axis, zeros), least, most)


@converts("quantized_decomposed::dequantize_per_channel")
def dequantize_channels(
    g: Builder, codes: Value, scales: Value, zeros: Value | None, axis: int, least: int, most: int, *rest: Any
) -> Value:
    note_scales(g, scales, 0 if zeros is None else zeros, least, most)
    return _real(codes, _along(codes, axis, scales), _along(codes, axis, zeros))


@converts("fake_quantize_per_tensor_affine")
def fake_quantize(g: Builder, x: Value, *grid: Any) -> Value:
    return _rounded(g, x, *grid)


@converts("fake_quantize_per_channel_affine", "quantized_decomposed::fake_quant_per_channel")
def fake_quantize_channels(g: Builder, x: Value, *grid: Any) -> Value:
    return dequantize_channels(g, quantize_channels(g, x, *grid), *grid)


@converts("quantized_decomposed::choose_qparams", "quantized_decomposed::choose_qparams_symmetric")
def choose_grid(g: Builder, x: Value, least: int, most: int, smallest_scale: float) -> list[Value]:
    """The scale and the zero point that dynamic quantization gives a tensor."""
    flat = x.to(torch.float32).flatten()
    low, high = flat.reduce("amin", 0).apply("minimum", 0), flat.reduce("amax", 0).apply("maximum", 0)
    shape = g.result[0].shape
    if "symmetric" in str(g.node.target):
        scale = (high.apply("maximum", low * -1) / ((most - least) / 2)).apply("maximum", smallest_scale)
        return [scale.reshape(*shape), g.full(shape, 0, torch.int64)]
    scale = ((high - low) / (most - least)).apply("maximum", smallest_scale)
    zero = (least - (low / scale).apply("round")).apply("clamp", alpha=least, beta=most)
    return [scale.reshape(*shape), zero.reshape(*shape)]
