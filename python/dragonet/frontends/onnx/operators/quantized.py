"""Models that are already quantized. An integer operator becomes the float one between a dequantize and a quantize.

As for PyTorch, each quantize and dequantize pair becomes one fake_quantize node, from which the compiler takes the
model's own scales.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from ...torch.builder import UnsupportedError, Value
from ...torch.converters import layers
from ...torch.converters import quantized as aten
from ..builder import FoldingBuilder
from ..nodes import CONVERTERS, MICROSOFT, Converter, Node, converts, padded
from ..tensors import NARROW_RANGES, dtype_of
from ..weights import symmetric
from . import matmuls, movement, resize, windows


def _range_of(g: FoldingBuilder, integers: Value) -> tuple[int, int]:
    return g.quantized_ranges.get(integers) or (torch.iinfo(integers.dtype).min, torch.iinfo(integers.dtype).max)


def _spread(g: FoldingBuilder, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """Reshapes a scale or a zero point so that it broadcasts to `x`."""
    if parameter.hints in ([], [1]):
        return parameter.reshape()
    if block:
        return parameter.take(axis, g.iota(x.shape[axis]).apply("floor_div", block))
    return (
        parameter.reshape(parameter.shape[0], *[1] * (x.rank - 1 - x.axis(axis))) if parameter.rank == 1 else parameter
    )


def _qparams(scale: Value, zero: Value | None, least: int, most: int) -> list[Any] | None:
    """Returns [scale, zero point, least, most] for a fixed per-tensor quantization, and otherwise None."""
    tensors = [scale.constant, torch.tensor(0) if zero is None else zero.constant]
    numbers = [tensor.item() for tensor in tensors if tensor is not None and tensor.numel() == 1]
    return [*numbers, least, most] if len(numbers) == 2 else None


def quantized(
    g: FoldingBuilder, x: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0, element_type: int = 0
) -> Value:
    dtype = zero.dtype if zero else torch.int8 if element_type in NARROW_RANGES else dtype_of(element_type or 2)
    least, most = _range_of(g, zero) if zero else NARROW_RANGES.get(element_type) or _range_of(g, g.tensor(0, dtype))
    levels = (x.to(scale.dtype) / _spread(g, scale, x, axis, block)).apply("round")
    levels = levels + _spread(g, zero, x, axis, block) if zero else levels
    integers = levels.apply("clamp", alpha=least, beta=most).to(dtype)
    g.quantized_ranges[integers] = least, most
    if qparams := _qparams(scale, zero, least, most):
        integers.quantized_from = x, qparams
    return integers


def dequantized(
    g: FoldingBuilder, integers: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0
) -> Value:
    least, most = _range_of(g, integers)
    scales, zeros = _spread(g, scale, integers, axis, block), zero and _spread(g, zero, integers, axis, block)
    if qparams := _qparams(scale, zero, least, most):
        result = aten.dequantize(g, integers, qparams[0], qparams[1], least, most, None)
    else:
        result = _centred(g, integers, zeros) * scales
        if integers.constant is not None and not block:
            aten.record_scales(g, scale, zero or 0, least, most)
    if result.constant is not None and scales.constant is not None and most - least == 255:
        points = zeros.constant if zeros else torch.tensor(0)
        if points is not None and (points != least + 128).any():
            g.asymmetric_scales[result] = scales.constant
    return result


def _centred(g: FoldingBuilder, integers: Value, zero: Value | None, dtype: torch.dtype = torch.float32) -> Value:
    def widened(value: Value) -> Value:
        return g.as_floats.get(value, value).to(dtype)

    return widened(integers) - widened(zero) if zero else widened(integers)


@converts("QuantizeLinear", f"{MICROSOFT}QuantizeLinear")
def quantize(g: FoldingBuilder, node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    return quantized(g, x, scale, zero, node.get("axis", 1), node.get("block_size", 0), node.get("output_dtype", 0))


@converts("DequantizeLinear", f"{MICROSOFT}DequantizeLinear")
def dequantize(g: FoldingBuilder, node: Node, integers: Value, scale: Value, zero: Value | None = None) -> Value:
    return dequantized(g, integers, scale, zero, node.get("axis", 1), node.get("block_size", 0))


def _dynamic(g: FoldingBuilder, x: Value) -> list[Value]:
    """Quantizes `x` to uint8 over its own range. Returns the quantized values, the scale and the zero point."""
    # The CPU has a fast kernel for the maximum of each column but none for the minimum, which is found as -max(-x).
    most, high = (
        item.reduce("amax", *range(x.rank - 1)).reduce("amax", -1).reshape().apply("relu")
        for item in (x.apply("neg"), x)
    )
    low = most.apply("neg")
    scale = g.where(high.apply("eq", low), 1, (high - low) / 255, x.dtype)
    zero = (0 - low / scale).apply("clamp", alpha=0, beta=255).apply("round")
    integers = ((x / scale).apply("round") + zero).apply("clamp", alpha=0, beta=255)
    g.as_floats.update({item.to(torch.uint8): item for item in (integers, zero)})
    return [integers.to(torch.uint8), scale, zero.to(torch.uint8)]


converts("DynamicQuantizeLinear")(lambda g, node, x: _dynamic(g, x))


@converts("MatMulInteger", "ConvInteger")
def integer_matmul(g: FoldingBuilder, node: Node, a: Value, b: Value, *zeros: Value | None) -> Value:
    a_zero, b_zero = padded(zeros, 2)
    is_conv = node.op == "ConvInteger"

    def in_dtype(dtype: torch.dtype) -> Value:
        left = _centred(g, a, a_zero and (a_zero if a_zero.hints in ([], [1]) else _spread(g, a_zero, a, -2)), dtype)
        right = _centred(g, b, b_zero and _spread(g, b_zero, b, 0 if is_conv else -1), dtype)
        return windows.conv(g, node, left, right) if is_conv else layers.matmul(g, left, right)

    # float64 holds every accumulator exactly. Models then cast to fp32, for which an fp32 matmul is enough and faster.
    exact = in_dtype(torch.float64).to(torch.int32)
    g.as_floats[exact] = in_dtype(torch.float32)
    return exact


def scaled_matmul(
    g: FoldingBuilder, a: Value, b: Value, a_scale: Value, b_scale: Value, *optional: Value | None
) -> Value:
    a_zero, b_zero, bias = padded(optional, 3)
    result = layers.matmul(g, _centred(g, a, a_zero) * a_scale, _centred(g, b, b_zero) * b_scale)
    return result + bias if bias else result


converts(f"{MICROSOFT}MatMulIntegerToFloat")(lambda g, node, *inputs: scaled_matmul(g, *inputs))


@converts(f"{MICROSOFT}DynamicQuantizeMatMul")
def dynamic_matmul(g: FoldingBuilder, node: Node, x: Value, b: Value, b_scale: Value, *optional: Value | None) -> Value:
    integers, scale, zero = _dynamic(g, x)
    return scaled_matmul(g, integers, b, scale, b_scale, zero, *optional)


def _operand(g: FoldingBuilder, inputs: Sequence[Any], first: int, axis: int = 1) -> Value:
    """Dequantizes three consecutive inputs: the quantized values, their scale and their zero point."""
    return dequantized(g, inputs[first], inputs[first + 1], inputs[first + 2], axis)


@converts("QLinearConv")
def conv(g: FoldingBuilder, node: Node, *inputs: Any) -> Value:
    x, weight = _operand(g, inputs, 0), _operand(g, inputs, 3, axis=0)
    bias = inputs[8].to(torch.float32) * (inputs[1] * inputs[4]) if inputs[8:] and inputs[8] else None
    axis = -1 if node.get("channels_last", 0) else 1
    return quantized(g, windows.conv(g, node, x.move(axis, 1), weight, bias).move(1, axis), inputs[6], inputs[7])


@converts("QLinearMatMul")
def matmul(g: FoldingBuilder, node: Node, *inputs: Any) -> Value:
    a, b = _operand(g, inputs, 0, -2), _operand(g, inputs, 3, -1)
    return quantized(g, layers.matmul(g, a, symmetric(g, b, -1)), *inputs[6:])


@converts(f"{MICROSOFT}QGemm")
def gemm(g: FoldingBuilder, node: Node, *inputs: Any) -> Value:
    a, b = _operand(g, inputs, 0), _operand(g, inputs, 3, 0 if node.get("transB", 0) else 1)
    bias, scale, zero = padded(inputs[6:], 3)
    result = matmuls.gemm(
        g, node, a, b, bias and bias.to(torch.float32) * (inputs[1] * inputs[4] * node.get("alpha", 1.0))
    )
    return quantized(g, result, scale, zero) if scale else result


@converts(
    *(
        f"{MICROSOFT}QLinear{op}"
        for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")
    )
)
def on_quantized(g: FoldingBuilder, node: Node, *inputs: Any) -> Value:
    op, axis = node.op.removeprefix("QLinear"), -1 if node.get("channels_last", 0) else 1
    count = 2 if op in ("Add", "Mul") else 1
    operands = [_operand(g, inputs, 3 * i) for i in range(count)]
    plain = dataclasses.replace(node, op=op, opset=node.get("opset", 13))
    result = CONVERTERS[op](g, plain, operands[0].move(axis, 1) if axis < 0 else operands[0], *operands[1:])
    scale, zero = padded(inputs[3 * count :], 2)
    return quantized(g, result.move(1, axis) if axis < 0 else result, scale, zero or g.tensor(0, inputs[0].dtype))


@converts(f"{MICROSOFT}QLinearConcat")
def concat(g: FoldingBuilder, node: Node, scale: Value, zero: Value, *inputs: Any) -> Value:
    parts = [_operand(g, inputs, i) for i in range(0, len(inputs), 3)]
    return quantized(g, g.concat(parts, node.get("axis")), scale, zero)


def _keeping_scales(converter: Converter) -> Converter:
    """Quantized values that are only moved or selected keep their scale, so the layers around can stay in integers."""

    def convert(g: FoldingBuilder, node: Node, x: Value, *others: Value | None) -> Any:
        gives_places = node.op == "MaxPool" and node.gives(1)
        interpolates = node.get("mode", "nearest") != "nearest"
        crops = "crop" in node.get("coordinate_transformation_mode", "")
        # A Resize that interpolates, or that fills outside its crop, creates values that its input does not have.
        if x.quantized_from is None or x.constant is not None or gives_places or interpolates or crops:
            return converter(g, node, x, *others)
        qparams = x.quantized_from[1]
        scale, zero = g.tensor(qparams[0], torch.float32), g.tensor(qparams[1], x.dtype)
        g.quantized_ranges[zero] = _range_of(g, x)
        results = converter(g, node, dequantized(g, x, scale, zero), *others)
        return [quantized(g, item, scale, zero) for item in (results if isinstance(results, list) else [results])]

    return convert


_MOVING: dict[str, Converter] = {
    "Flatten": movement.flatten,
    "MaxPool": windows.max_pool,
    "Reshape": movement.reshape,
    "Resize": resize.resize,
    "Slice": movement.slice_,
    "Split": movement.split,
    "Squeeze": movement.squeeze,
    "Transpose": movement.transpose,
    "Unsqueeze": movement.unsqueeze,
}
CONVERTERS.update({op: _keeping_scales(converter) for op, converter in _MOVING.items()})


def _unpacked(packed: torch.Tensor, rows: int, bits: int) -> torch.Tensor:
    shifts = torch.arange(0, 8, bits, dtype=torch.uint8)
    return torch.flatten((packed.reshape(rows, -1, 1) >> shifts) & (2**bits - 1), 1)


@converts(f"{MICROSOFT}MatMulNBits")
def block_matmul(
    g: FoldingBuilder, node: Node, x: Value, packed: Value, scales: Value, *optional: Value | None
) -> Value:
    zeros, order, bias = padded(optional, 3)
    rows, depth, bits, block = node.get("N"), node.get("K"), node.get("bits", 4), node.get("block_size")
    points = torch.tensor(2.0 ** (bits - 1)) if zeros is None else zeros.constant
    if packed.constant is None or scales.constant is None or points is None or order or node.get("weight_prepacked", 0):
        raise UnsupportedError("its weights must be constants, neither prepacked nor reordered by g_idx")
    blocks = -(-depth // block)
    if zeros:
        points = (points.reshape(rows, -1) if points.is_floating_point() else _unpacked(points, rows, bits))[
            :, :blocks, None
        ]
    integers = _unpacked(packed.constant, rows, bits).reshape(rows, blocks, block).float()
    weight = ((integers - points) * scales.constant.reshape(rows, blocks, 1)).flatten(1)[:, :depth]
    return layers.linear(g, x, g.constant(weight), bias)
