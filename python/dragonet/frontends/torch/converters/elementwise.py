"""Elementwise operators. PyTorch's type promotion becomes explicit casts."""

import math
from typing import Any

import torch

from ..builder import Builder, Operand, Size, Value, widened
from .registry import converts, in_fp32

_UNARY = """acos acosh asin asinh atan atanh ceil cos cosh erf erfc erfinv exp expm1 floor hardsigmoid hardswish
lgamma log log10 log1p log2 neg reciprocal relu round.default rsqrt sigmoid sign silu sin sinh sqrt tan tanh trunc"""
_IN_OWN_DTYPE = "abs isinf isnan logical_not signbit"
_BINARY = {
    "atan2": "atan2",
    "bitwise_and": "bitwise_and",
    "bitwise_or": "bitwise_or",
    "bitwise_xor": "bitwise_xor",
    "bitwise_left_shift": "shift_left",
    "bitwise_right_shift": "shift_right",
    "__lshift__": "shift_left",
    "__rshift__": "shift_right",
    "fmod": "fmod",
    "hypot": "hypot",
    "maximum": "maximum",
    "minimum": "minimum",
    "mul": "mul",
    "remainder": "remainder",
}


def _operands(g: Builder, a: Operand, b: Operand) -> tuple[Value, Value]:
    # PyTorch does not round a scalar operand to 16 bits, so an operation with a scalar is computed in fp32.
    exact = all(isinstance(operand, Value) and (operand.rank > 0 or operand.dtype == g.dtype) for operand in (a, b))
    dtype = g.dtype if exact else g.math_dtype
    return g.tensor(a, dtype), g.tensor(b, dtype)


def common_dtype(a: Operand, b: Operand) -> torch.dtype:
    def stand_in(operand: Operand) -> Any:
        if isinstance(operand, Value):
            return torch.empty([1] * min(operand.rank, 1), dtype=operand.dtype, device="meta")
        return 0 if isinstance(operand, Size) else operand

    return torch.result_type(stand_in(a), stand_in(b))


def _register_tables() -> None:
    for name in _UNARY.split():
        converts(name)(lambda g, x, op=name: g.tensor(x, g.dtype).apply(op.removesuffix(".default")))
    for name in _IN_OWN_DTYPE.split():
        converts(name)(lambda g, x, op=name: x.apply(op))
    for name, op in _BINARY.items():
        converts(name)(lambda g, a, b, op=op: g.emit(op, *_operands(g, a, b)))
    for name in ("eq", "ne", "lt", "le", "gt", "ge"):
        converts(name)(lambda g, a, b, op=name: g.tensor(a, common_dtype(a, b)).apply(op, b))
    for name in ("and", "or", "xor"):
        converts(f"logical_{name}")(lambda g, a, b, op=f"bitwise_{name}": a.to(torch.bool).apply(op, b))


_register_tables()


def _scaled_sum(g: Builder, op: str, a: Operand, b: Operand, alpha: Any) -> Value:
    if alpha == 1:
        return g.emit(op, *_operands(g, a, b))
    return g.tensor(a, g.math_dtype).apply(op, g.tensor(b, g.math_dtype) * alpha)


@converts("add")
def add(g: Builder, a: Operand, b: Operand, alpha: Any = 1) -> Value:
    return _scaled_sum(g, "add", a, b, alpha)


@converts("sub")
def sub(g: Builder, a: Operand, b: Operand, alpha: Any = 1) -> Value:
    return _scaled_sum(g, "sub", a, b, alpha)


@converts("div")
def div(g: Builder, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    left, right = _operands(g, a, b)
    if rounding == "floor":
        return left.apply("floor_div", right)
    if rounding == "trunc":
        return (
            (left / right).to(g.dtype).apply("trunc") if g.dtype.is_floating_point else left.apply("trunc_div", right)
        )
    return left.apply("div", right)


@converts("pow")
def power(g: Builder, base: Operand, exponent: Operand) -> Value:
    x, y = _operands(g, base, exponent)
    # These powers are common in norms and activations, and PyTorch special-cases them too.
    if isinstance(exponent, int | float) and g.dtype.is_floating_point and exponent in (2, 3, 0.5, -0.5):
        if abs(exponent) == 0.5:
            return x.apply("sqrt" if exponent > 0 else "rsqrt")
        return x * x if exponent == 2 else x * x * x
    return x.apply("pow", y)


@converts("floor_divide")
def floor_divide(g: Builder, a: Operand, b: Operand) -> Value:
    return div(g, a, b, "floor")


@converts("bitwise_not")
def bitwise_not(g: Builder, x: Value) -> Value:
    return x.apply("logical_not" if x.dtype == torch.bool else "bitwise_not")


@converts("round.decimals")
@in_fp32
def round_decimals(g: Builder, x: Value, decimals: int) -> Value:
    scale = 10.0 ** abs(decimals)
    return (x * scale).apply("round") / scale if decimals >= 0 else (x / scale).apply("round") * scale


@converts("clamp", "hardtanh")
def clamp(g: Builder, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x.to(g.dtype)
    plain = all(bound is None or (isinstance(bound, int | float) and not math.isnan(bound)) for bound in (low, high))
    if plain and g.dtype.is_floating_point:
        return x.apply("clamp", alpha=-math.inf if low is None else low, beta=math.inf if high is None else high)
    for op, bound in (("maximum", low), ("minimum", high)):
        if isinstance(bound, int) and not g.dtype.is_floating_point and g.dtype != torch.bool:
            bound = min(max(bound, torch.iinfo(g.dtype).min), torch.iinfo(g.dtype).max)
        x = x if bound is None else x.apply(op, bound)
    return x


@converts("where.self")
def where(g: Builder, condition: Value, yes: Operand, no: Operand) -> Value:
    return g.where(condition, yes, no, g.dtype)


@converts("gelu")
def gelu(g: Builder, x: Value, approximate: str) -> Value:
    return x.apply("gelu_tanh" if approximate == "tanh" else "gelu")


@converts("leaky_relu")
def leaky_relu(g: Builder, x: Value, slope: float) -> Value:
    return x.apply("leaky_relu", alpha=slope)


@converts("elu")
@in_fp32
def elu(g: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if input_scale == 1:
        return x.apply("elu", alpha=alpha).apply("mul", scale)
    return g.where(x.apply("gt", 0), x, (x * input_scale).apply("expm1") * alpha, x.dtype).apply("mul", scale)


@converts("softplus")
def softplus(g: Builder, x: Value, beta: float, threshold: float) -> Value:
    return x.apply("softplus", alpha=beta, beta=threshold)


@converts("_prelu_kernel")
def prelu(g: Builder, x: Value, slope: Value) -> Value:
    return x.apply("prelu", slope)


@converts("_to_copy", "prims::convert_element_type")
def cast(g: Builder, x: Operand) -> Value:
    return g.tensor(x, g.dtype)


@converts("copy")
def copy(g: Builder, x: Value, source: Operand) -> Value:
    value = g.tensor(source, g.dtype)
    # The source may have further leading axes of size 1, which are dropped.
    return value.reshape(*value.shape[max(value.rank - x.rank, 0) :]).expand(*x.shape)


@converts("lerp")
def lerp(g: Builder, start: Value, end: Value, weight: Operand) -> Value:
    start = start.to(widened(g.dtype))
    return start.apply("add", (g.tensor(end, start.dtype) - start) * weight)


@converts("fmax")
def fmax(g: Builder, a: Value, b: Value) -> Value:
    return g.where(a.apply("isnan") | b.to(g.dtype).apply("gt", a), b, a, g.dtype)


@converts("fmin")
def fmin(g: Builder, a: Value, b: Value) -> Value:
    return g.where(a.apply("isnan") | b.to(g.dtype).apply("lt", a), b, a, g.dtype)


@converts("copysign")
def copysign(g: Builder, x: Value, sign: Operand) -> Value:
    size = x.to(g.dtype).apply("abs")
    return g.where(g.tensor(sign, g.dtype).apply("signbit"), size.apply("neg"), size, g.dtype)


@converts("exp2")
def exp2(g: Builder, x: Value) -> Value:
    return g.tensor(2, g.dtype).apply("pow", x)
