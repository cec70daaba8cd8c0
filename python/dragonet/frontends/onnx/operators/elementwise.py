"""Elementwise operators."""

import functools
import math
from collections.abc import Callable

import torch

from ...torch.builder import UnsupportedError, Value, widened
from ...torch.converters import elementwise as aten
from ..builder import FoldingBuilder
from ..fusions import fused_arithmetic, number_in
from ..nodes import Node, converts
from ..tensors import dtype_of

_UNARY = """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Log Log1p Neg
Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh"""
_BINARY = {
    "Add": "add",
    "Sub": "sub",
    "Mul": "mul",
    "Equal": "eq",
    "Less": "lt",
    "LessOrEqual": "le",
    "Greater": "gt",
    "GreaterOrEqual": "ge",
    "And": "bitwise_and",
    "Or": "bitwise_or",
    "Xor": "bitwise_xor",
    "BitwiseAnd": "bitwise_and",
    "BitwiseOr": "bitwise_or",
    "BitwiseXor": "bitwise_xor",
}


def _hard_sigmoid(x: Value, alpha: float, beta: float) -> Value:
    if math.isclose(alpha, 1 / 6, rel_tol=1e-5) and beta == 0.5:
        return x.apply("hardsigmoid")
    return (x * alpha + beta).apply("clamp", alpha=0, beta=1)


def softplus(x: Value) -> Value:
    # From this threshold on, the result equals x in this dtype.
    return x.apply("softplus", alpha=1, beta=40 if x.dtype == torch.float64 else 20)


# Each formula, with the defaults of its attributes alpha and beta. Recurrent and fused operators use these names too.
ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "Relu": (lambda x: x.apply("relu"), ()),
    "Tanh": (lambda x: x.apply("tanh"), ()),
    "Sigmoid": (lambda x: x.apply("sigmoid"), ()),
    "Softplus": (softplus, ()),
    "Softsign": (lambda x: x / (x.apply("abs") + 1), ()),
    "LeakyRelu": (lambda x, alpha: x.apply("leaky_relu", alpha=alpha), (0.01,)),
    "Elu": (lambda x, alpha: x.apply("elu", alpha=alpha), (1.0,)),
    "ThresholdedRelu": (lambda x, alpha: x.g.where(x.apply("gt", alpha), x, 0, x.dtype), (1.0,)),
    "HardSigmoid": (_hard_sigmoid, (0.2, 0.5)),
    "Affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "ScaledTanh": (lambda x, alpha, beta: (x * beta).apply("tanh") * alpha, (1.0, 1.0)),
    "Clip": (lambda x, low, high: x.apply("clamp", alpha=low, beta=high), (-math.inf, math.inf)),
}


def activation(name: str, alphas: list[float], betas: list[float] | None = None) -> Callable[[Value], Value]:
    """Returns an activation by name, and pops its parameters off the lists.

    Without `betas`, both come from `alphas`.
    """
    known = next((item for item in ACTIVATIONS if item.lower() == name.lower()), None)
    if known is None:
        raise UnsupportedError(f"Dragonet does not know the activation {name}")
    formula, defaults = ACTIVATIONS[known]
    lists = (alphas, alphas if betas is None else betas)
    parameters = [given.pop(0) if given else default for given, default in zip(lists, defaults, strict=False)]
    return lambda x: formula(x, *parameters)


def _binary(g: FoldingBuilder, op: str, a: Value, b: Value) -> Value:
    return fused_arithmetic(g, op, a, b) or g.emit(op, a, b)


def _activated(g: FoldingBuilder, node: Node, x: Value) -> Value:
    formula, defaults = ACTIVATIONS[node.op]
    return formula(x, *(node.get(*pair) for pair in zip(("alpha", "beta"), defaults, strict=False)))


def _register_tables() -> None:
    for name in _UNARY.split():
        converts(name)(lambda g, node, x: x.apply(node.op.lower()))
    for name, op in _BINARY.items():
        converts(name)(lambda g, node, a, b, op=op: _binary(g, op, a, b))
    for name, op in (("Max", "maximum"), ("Min", "minimum"), ("Sum", "add")):
        converts(name)(lambda g, node, *parts, op=op: functools.reduce(lambda a, b: g.emit(op, a, b), parts))
    converts("Softplus", "Softsign", "LeakyRelu", "Elu", "ThresholdedRelu", "HardSigmoid")(_activated)
    converts("Not", "BitwiseNot")(lambda g, node, x: aten.bitwise_not(g, x))


_register_tables()


@converts("Mean")
def mean(g: FoldingBuilder, node: Node, *parts: Value) -> Value:
    return sum(parts[1:], parts[0]) / len(parts)


@converts("Div")
def div(g: FoldingBuilder, node: Node, a: Value, b: Value) -> Value:
    return _binary(g, "div" if a.dtype.is_floating_point else "trunc_div", a, b)


@converts("Mod")
def mod(g: FoldingBuilder, node: Node, a: Value, b: Value) -> Value:
    return g.emit("fmod" if node.get("fmod", 0) else "remainder", a, b)


@converts("Pow")
def power(g: FoldingBuilder, node: Node, base: Value, exponent: Value) -> Value:
    if not base.dtype.is_floating_point and exponent.dtype.is_floating_point:
        return base.to(torch.float64).apply("pow", exponent).to(base.dtype)
    number = number_in(exponent) if exponent.rank <= base.rank else None
    if not base.dtype.is_floating_point or number is None:
        return base.apply("pow", exponent)
    g.result = base
    return aten.power(g, base, number)


@converts("BitShift")
def shift(g: FoldingBuilder, node: Node, x: Value, amount: Value) -> Value:
    return g.emit("shift_left" if node.get("direction") == "LEFT" else "shift_right", x, amount)


@converts("IsInf")
def is_infinite(g: FoldingBuilder, node: Node, x: Value) -> Value:
    positive, negative = node.get("detect_positive", 1), node.get("detect_negative", 1)
    if positive == negative:
        return x.apply("isinf") if positive else g.full(x.shape, False, torch.bool)
    return x.apply("eq", math.inf if positive else -math.inf)


@converts("Where")
def where(g: FoldingBuilder, node: Node, condition: Value, yes: Value, no: Value) -> Value:
    return g.emit("where", condition, yes, no)


@converts("Clip")
def clip(g: FoldingBuilder, node: Node, x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    def bound(given: Value | None) -> Value | float | None:
        if given is None or given.constant is None:
            return given and given.reshape()
        return given.constant.item()

    g.result = x
    return aten.clamp(g, x, bound(node.either(g, "min", low)), bound(node.either(g, "max", high)))


@converts("PRelu")
def prelu(g: FoldingBuilder, node: Node, x: Value, slope: Value) -> Value:
    return x.apply("prelu", slope) if x.dtype.is_floating_point else g.where(x.apply("lt", 0), x * slope, x, x.dtype)


@converts("Selu")
def selu(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return x.apply("elu", alpha=node.get("alpha", 1.6732632423543772)) * float(node.get("gamma", 1.0507009873554805))


@converts("Gelu", "com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu")
def gelu(g: FoldingBuilder, node: Node, x: Value, bias: Value | None = None) -> Value:
    return aten.gelu(g, x + bias if bias else x, "tanh" if node.op == "FastGelu" else node.get("approximate", "none"))


@converts("com.microsoft.QuickGelu")
def quick_gelu(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return x * (x * float(node.get("alpha", 1.702))).apply("sigmoid")


@converts("Cast")
def cast(g: FoldingBuilder, node: Node, x: Value) -> Value:
    dtype = dtype_of(node.get("to"))
    if dtype == torch.float32 and x in g.as_floats:
        return g.as_floats[x]
    # A cast to a 16-bit float rounds to that type, but the result is held in fp32 like all other floats.
    return x.to(dtype).to(widened(dtype))


@converts("CastLike")
def cast_like(g: FoldingBuilder, node: Node, x: Value, like: Value) -> Value:
    return x.to(like.dtype)


@converts("Dropout")
def dropout(
    g: FoldingBuilder, node: Node, x: Value, ratio: Value | None = None, training: Value | None = None
) -> list[Value]:
    if training and g.pinned(training, "the training mode")[0] and (not ratio or g.pinned(ratio, "the ratio")[0]):
        raise UnsupportedError("it is in training mode; export the model for inference")
    return [x, g.full(x.shape, True, torch.bool)] if node.gives(1) else [x]
