"""Complex arithmetic: PyTorch's operators that build or split complex numbers, and the complex forms of Dragonet's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from ..builder import Builder, UnsupportedError, Value, broadcast_shape
from ..complex_values import Complex, as_complex, from_pairs, lowers
from .registry import converts

# These operators apply to the real and the imaginary parts separately.
_LINEAR = """concat cumsum expand gather gather_elements gather_points mean neg overlap_add reshape slice sum transpose
where write_slice"""
# Integer powers up to this one are multiplied out. PyTorch stops earlier, but its logarithm only loses digits.
_MOST_MULTIPLIED_POWER = 16


@converts("complex")
def complex_(g: Builder, real: Value, imag: Value) -> Complex:
    shape = broadcast_shape(real.shape, imag.shape)
    return Complex(real.expand(*shape), imag.expand(*shape))


@converts("polar")
def polar(g: Builder, magnitude: Value, angle: Value) -> Complex:
    return Complex(magnitude * angle.apply("cos"), magnitude * angle.apply("sin"))


@converts("view_as_complex")
def view_as_complex(g: Builder, pairs: Value) -> Complex:
    return from_pairs(pairs)


@converts("view_as_real")
def view_as_real(g: Builder, z: Complex) -> Value:
    is_output = any(user.op == "output" for user in g.node.users)
    pairs = z.stored if is_output else g.concat([z.real.unsqueeze(-1), z.imag.unsqueeze(-1)], -1)
    pairs.interleaves = (z.real, z.imag)
    return pairs


@converts("_conj", "_conj_physical", "conj_physical", "prims::conj", "prims::conj_physical")
def conjugate(g: Builder, x: Value) -> Value:
    return x.conjugate() if isinstance(x, Complex) else x


@converts("_neg_view")
def negative_view(g: Builder, x: Value) -> Value:
    return x.apply("neg")


@converts("angle")
def angle(g: Builder, x: Value) -> Value:
    if isinstance(x, Complex):
        return x.imag.apply("atan2", x.real)
    x = x.to(g.dtype)
    return g.where(x.apply("isnan"), x, x.apply("lt", 0).to(g.dtype) * math.pi, g.dtype)


def _on_each_part(op: str, *operands: Value, **attributes: Any) -> Complex:
    g = operands[0].g
    real = g.emit(op, *(x.real if isinstance(x, Complex) else x for x in operands), **attributes)
    imag = g.emit(op, *(x.imag if isinstance(x, Complex) else x for x in operands), **attributes)
    return Complex(real, imag, all(x.is_real for x in operands if isinstance(x, Complex)))


def _scatter(op: str, *operands: Value, merge: str = "replace", **attributes: Any) -> Complex:
    if merge not in ("replace", "sum"):
        raise UnsupportedError("a scatter of complex numbers can only replace or add")
    return _on_each_part(op, *operands, merge=merge, **attributes)


def bilinear(product: Callable[[Value, Value], Value], a: Complex, b: Complex) -> Value:
    """Extends to complex operands a function that is linear in each of two real ones. Its result may be complex."""
    real = product(a.real, b.real)
    if a.is_real and b.is_real:
        return as_complex(real)
    if a.is_real or b.is_real:
        imag = product(a.real, b.imag) if a.is_real else product(a.imag, b.real)
    else:
        real, imag = real - product(a.imag, b.imag), product(a.real, b.imag) + product(a.imag, b.real)
    return real + _times_i(imag) if isinstance(imag, Complex) else Complex(real, imag)


def _product(op: str, a: Complex, b: Complex) -> Value:
    return bilinear(lambda x, y: x.apply(op, y), a, b)


def _convolution(op: str, x: Complex, weight: Complex, bias: Complex, **attributes: Any) -> Value:
    zeros = x.g.full(bias.shape, 0, bias.real.dtype)
    result = bilinear(lambda image, filters: image.apply(op, filters, zeros, **attributes), x, weight)
    return result + bias.reshape(*bias.shape, *[1] * (x.rank - 2))


def _sum(op: str, a: Complex, b: Complex) -> Complex:
    real = a.real.apply(op, b.real)
    if b.is_real or (a.is_real and op == "add"):
        return Complex(real, (a if b.is_real else b).imag.expand(*real.shape), a.is_real and b.is_real)
    return Complex(real, a.imag.apply(op, b.imag))


def _register_rules() -> None:
    for rule, ops in (
        (_on_each_part, _LINEAR),
        (_scatter, "scatter_elements scatter_points"),
        (_product, "mul matmul"),
        (_convolution, "conv conv_transpose"),
        (_sum, "add sub"),
    ):
        for op in ops.split():
            lowers(op)(functools.partial(rule, op))
    for op in ("isnan", "isinf"):
        lowers(op)(lambda z, op=op: z.real.apply(op) | z.imag.apply(op))
    for op in ("logical_not", "nonzero"):
        lowers(op)(lambda z, op=op, **attributes: z.to(torch.bool).apply(op, **attributes))
    for op, base in (("log2", 2), ("log10", 10)):
        lowers(op)(lambda z, base=base: z.apply("log") / math.log(base))
    lowers("abs")(lambda z: z.real.apply("hypot", z.imag))
    lowers("ne")(lambda a, b: a.real.apply("ne", b.real) | a.imag.apply("ne", b.imag))
    lowers("eq")(lambda a, b: a.apply("ne", b).apply("logical_not"))
    lowers("reciprocal")(lambda z: z.g.tensor(1, z.dtype) / z)
    lowers("rsqrt")(lambda z: z.apply("sqrt").apply("reciprocal"))
    lowers("sigmoid")(lambda z: (z.apply("neg").apply("exp") + 1).apply("reciprocal"))
    lowers("exp")(lambda z: polar(z.g, z.real.apply("exp"), z.imag))
    lowers("log")(lambda z: Complex(z.apply("abs").apply("log"), angle(z.g, z)))
    lowers("cos")(lambda z: _times_i(z).apply("cosh"))
    for op in ("sin", "tan"):
        lowers(op)(lambda z, op=op: _times_i(_times_i(z).apply(f"{op}h")).apply("neg"))


_register_rules()


def _times_i(x: Value) -> Complex:
    z = as_complex(x)
    return Complex(z.imag.apply("neg"), z.real)


@lowers("pad")
def _pad(z: Complex, value: float, **attributes: Any) -> Complex:
    return Complex(z.real.apply("pad", value=value, **attributes), z.imag.apply("pad", **attributes), z.is_real)


@lowers("div")
def _divide(a: Complex, b: Complex) -> Complex:
    if b.is_real:
        return Complex(a.real / b.real, a.imag / b.real)
    # Dividing twice by the magnitude, rather than once by its square, avoids overflow and underflow.
    magnitude = b.apply("abs")
    is_zero = magnitude.apply("eq", 0)
    cos, sin = (a.g.where(is_zero, fill, part / magnitude, part.dtype) for fill, part in ((1, b.real), (0, b.imag)))
    turned = as_complex(a * Complex(cos, sin).conjugate())
    return Complex(turned.real / magnitude, turned.imag / magnitude)


@lowers("sqrt")
def _square_root(z: Complex) -> Complex:
    # The larger part comes from a sum without cancellation. The smaller follows from real * imag = z.imag / 2.
    g, dtype = z.g, z.real.dtype
    large = (z.real.apply("abs") * 0.5 + z.apply("abs") * 0.5).apply("sqrt")
    small = g.where(large.apply("eq", 0), 0, z.imag.apply("abs") / (large * 2), dtype)
    is_left = z.real.apply("lt", 0)
    imag = g.where(is_left, large, small, dtype)
    return Complex(g.where(is_left, small, large, dtype), g.where(z.imag.apply("signbit"), imag * -1, imag, dtype))


def _whole_power(z: Value, exponent: int) -> Value:
    if exponent < 0:
        return _whole_power(z, -exponent).apply("reciprocal")
    if exponent <= 1:
        return z if exponent else z.g.full(z.shape, 1, z.dtype)
    root = _whole_power(z, exponent // 2)
    return root * root * z if exponent % 2 else root * root


@lowers("pow")
def _power(base: Complex, exponent: Complex) -> Value:
    if exponent.constant is not None and exponent.is_real and not exponent.rank:
        number = float(exponent.constant.real)
        if abs(number) == 0.5:
            return base.apply("sqrt" if number > 0 else "rsqrt")
        if number.is_integer() and abs(number) <= _MOST_MULTIPLIED_POWER:
            return _whole_power(base, int(number))
    g = base.g
    vanishes = base.apply("eq", 0).apply("bitwise_and", exponent.real.apply("gt", 0))
    result = g.where(vanishes, 0, (base.apply("log") * exponent).apply("exp"), base.dtype)
    return g.where(exponent.apply("eq", 0), 1, result, base.dtype)


@lowers("sinh")
def _sinh(z: Complex) -> Complex:
    return Complex(z.real.apply("sinh") * z.imag.apply("cos"), z.real.apply("cosh") * z.imag.apply("sin"))


@lowers("cosh")
def _cosh(z: Complex) -> Complex:
    return Complex(z.real.apply("cosh") * z.imag.apply("cos"), z.real.apply("sinh") * z.imag.apply("sin"))


@lowers("tanh")
def _tanh(z: Complex) -> Value:
    # From 20 on, tanh is 1 even in float64. The clamp keeps sinh and cosh from overflowing.
    bounded = Complex(z.real.apply("clamp", alpha=-20, beta=20), z.imag)
    return _sinh(bounded) / _cosh(bounded)
