"""Recognizes norms and attention that an exporter decomposed. Each function returns the fused result, or None.

This is done here rather than in a pass, since only the front end knows which axes of a dynamic shape are fixed.
"""

import dataclasses
import math
from collections.abc import Iterator

import torch

from ..torch.builder import Operand, Value
from ..torch.converters.layers import attention
from .builder import FoldingBuilder

# A fill this low absorbs any score that is added to it, so adding it and replacing by it are the same.
_ABSORBING_FILL = -1e30


def number_in(value: Value) -> float | None:
    return float(value.constant) if value.constant is not None and value.constant.numel() == 1 else None


def _operands(g: FoldingBuilder, value: Value, op: str) -> Iterator[tuple[Value, Value]]:
    """Yields the two operands of `value` if `op` made it, and in both orders if `op` is add or mul."""
    if step := g.made_by(value, op):
        yield step.inputs[0], step.inputs[1]
        if op in ("add", "mul"):
            yield step.inputs[1], step.inputs[0]


def _row_mean_of(g: FoldingBuilder, value: Value) -> Value | None:
    step = g.made_by(value, "mean")
    return step.inputs[0] if step and step.attributes["axes"] == [value.rank - 1] else None


@dataclasses.dataclass(frozen=True)
class _Deviation:
    """sqrt(mean(x * x) + epsilon) along the last axis, or its reciprocal."""

    x: Value
    epsilon: float
    is_inverse: bool


def _deviation(g: FoldingBuilder, value: Value) -> _Deviation | None:
    if step := g.made_by(value, "reciprocal", "div"):
        inner = _deviation(g, step.inputs[-1]) if step.op == "reciprocal" or number_in(step.inputs[0]) == 1 else None
        return inner and dataclasses.replace(inner, is_inverse=not inner.is_inverse)
    if step := g.made_by(value, "sqrt", "rsqrt"):
        for variance, constant in _operands(g, step.inputs[0], "add"):
            squares, epsilon = _row_mean_of(g, variance), number_in(constant)
            for x, same in _operands(g, squares, "mul") if squares and epsilon and epsilon > 0 else ():
                if x is same and x.rank == value.rank and isinstance(x.shape[-1], int):
                    return _Deviation(x, epsilon or 0, step.op == "rsqrt")
    return None


def _uncentred(g: FoldingBuilder, value: Value) -> Value | None:
    return next((x for x, mean in _operands(g, value, "sub") if _row_mean_of(g, mean) is x), None)


def _norm(g: FoldingBuilder, by: _Deviation) -> Value:
    x, width = _uncentred(g, by.x), by.x.shape[-1:]
    weight, bias = g.full(width, 1, by.x.dtype), g.full(width, 0, by.x.dtype)
    return (x or by.x).apply("layer_norm" if x else "rms_norm", weight, bias, epsilon=by.epsilon)


def _is_by_column(constant: Value, x: Value) -> bool:
    return (
        constant.constant is not None
        and constant.rank <= x.rank
        and constant.hints == [1] * (constant.rank - 1) + x.shape[-1:]
    )


def _with_parameter(g: FoldingBuilder, op: str, norm: Value, constant: Value) -> Value | None:
    """Folds a constant factor or addend into the weight or the bias of a norm that has no bias yet."""
    step = g.made_by(norm, "layer_norm", "rms_norm")
    if step is None or not _is_by_column(constant, norm):
        return None
    x, weight, bias = step.inputs
    if weight.constant is None or bias.constant is None or bias.constant.any():
        return None
    parameters = (weight * constant.flatten(), bias) if op == "mul" else (weight, constant.flatten())
    return x.apply(step.op, *parameters, **step.attributes)


def _keras_norm(g: FoldingBuilder, scaled: Value, shift: Value) -> Value | None:
    """Matches x * factor + (bias - mean * factor), where the factor is the weight over the standard deviation."""
    for x, factor in _operands(g, scaled, "mul"):
        for bias, offset in _operands(g, shift, "sub"):
            if not any(_row_mean_of(g, mean) is x and item is factor for mean, item in _operands(g, offset, "mul")):
                continue
            for inverse, weight in _operands(g, factor, "mul"):
                by = _deviation(g, inverse)
                if (
                    by
                    and by.is_inverse
                    and _uncentred(g, by.x) is x
                    and _is_by_column(weight, x)
                    and _is_by_column(bias, x)
                ):
                    return x.apply("layer_norm", weight.flatten(), bias.flatten(), epsilon=by.epsilon)
    return None


def _rescaled_matmul(g: FoldingBuilder, product: Value, scales: Value) -> Value | None:
    """Moves dynamic quantization's scales from an integer matmul's result, which overflows fp16, to its operands."""
    for x, weight in _operands(g, product, "matmul") if product in g.as_floats.values() else ():
        for input_scale, by_column in _operands(g, scales, "mul"):
            fits = by_column.hints in ([], [1]) or _is_by_column(by_column, weight)
            if weight.constant is not None and by_column.constant is not None and fits and not input_scale.rank:
                return (x * input_scale).apply("matmul", weight * by_column)
    return None


def fused_arithmetic(g: FoldingBuilder, op: str, a: Value, b: Value) -> Value | None:
    if not a.dtype.is_floating_point or op not in ("add", "mul", "div"):
        return None
    for x, other in ((a, b), (b, a))[: 1 if op == "div" else 2]:
        by = None if op == "add" else _deviation(g, other)
        if by and by.x is x and by.is_inverse == (op == "mul"):
            return _norm(g, by)
        if op != "div" and (fused := _with_parameter(g, op, x, other)):
            return fused
        if op != "div" and (fused := (_keras_norm if op == "add" else _rescaled_matmul)(g, x, other)):
            return fused
    return None


def _unscaled(g: FoldingBuilder, value: Value) -> tuple[Value, float]:
    for op in ("mul", "div"):
        for x, constant in _operands(g, value, op):
            number = number_in(constant)
            if number and math.isfinite(number) and x.rank == value.rank:
                inner, scale = _unscaled(g, x)
                return inner, scale * (number if op == "mul" else 1 / number)
    return value, 1.0


def _spreads_over(mask: Value, scores: Value) -> bool:
    pairs = zip(
        reversed(mask.shape), reversed(scores.shape), reversed(mask.hints), reversed(scores.hints), strict=False
    )
    return mask.rank <= scores.rank and all(item == 1 or (size != 1 and a in (1, b)) for item, size, a, b in pairs)


def _total(masks: list[Value]) -> Value | None:
    return sum(masks[1:], masks[0]) if masks else None


def _unmasked(g: FoldingBuilder, scores: Value, depth: int = 3) -> tuple[Value, list[Value]] | None:
    """Returns the scaled matmul behind the scores, and the masks that are added to it."""
    if g.made_by(_unscaled(g, scores)[0], "matmul"):
        return scores, []
    for inner, mask in _operands(g, scores, "add") if depth else ():
        if _spreads_over(mask, inner) and (found := _unmasked(g, inner, depth - 1)):
            return found[0], [*found[1], mask]
    if depth and (step := g.made_by(scores, "where")):
        condition, yes, no = step.inputs
        for inner, fill in ((yes, no), (no, yes)):
            is_mask = (number_in(fill) or 0) <= _ABSORBING_FILL and _spreads_over(condition, inner)
            if is_mask and (found := _unmasked(g, inner, depth - 1)):
                # The fill replaces the earlier masks too. Adding it to them would mask some keys twice as strongly.
                kept = _total(found[1]) or 0
                sides: tuple[Operand, Operand] = (kept, fill.reshape()) if inner is yes else (fill.reshape(), kept)
                return found[0], [g.where(condition, *sides, scores.dtype)]
    return None


def _untransposed(g: FoldingBuilder, keys: Value) -> Value:
    """Returns the keys before their transpose. PyTorch's exporter merges the leading axes around that transpose."""
    outer = g.made_by(keys, "reshape")
    swap = outer and g.made_by(outer.inputs[0], "transpose")
    inner = swap and swap.attributes["order"] == [0, 2, 1] and g.made_by(swap.inputs[0], "reshape")
    if swap and inner and swap.outputs[0].shape[1:] == keys.shape[-2:]:
        return inner.inputs[0].reshape(*keys.shape[:-2], keys.shape[-1], keys.shape[-2])
    return keys.move(-1, -2)


def fused_attention(g: FoldingBuilder, weights: Value, v: Value) -> Value | None:
    # Exporters write zeros in the rows that attend to no key, and Dragonet's attention does the same.
    if (step := g.made_by(weights, "where")) and number_in(step.inputs[1]) == 0:
        test = g.made_by(step.inputs[0], "isnan")
        weights = step.inputs[2] if test and test.inputs[0] is step.inputs[2] else weights
    softmax = g.made_by(weights, "softmax")
    if not softmax or softmax.attributes["axis"] != weights.rank - 1 or weights.dtype != torch.float32:
        return None
    if not (found := _unmasked(g, softmax.inputs[0])):
        return None
    product, scale = _unscaled(g, found[0])
    (q, q_scale), (keys, key_scale) = (_unscaled(g, operand) for operand in g.steps[product].inputs)
    if not (q.rank >= 3 and q.shape[:-2] == keys.shape[:-2] == v.shape[:-2] and isinstance(q.shape[-1], int)):
        return None
    mask = _total(found[1])
    return attention(g, q, _untransposed(g, keys), v, mask, 0, False, scale * q_scale * key_scale, False)
