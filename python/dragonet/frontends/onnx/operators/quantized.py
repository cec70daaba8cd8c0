"""Models that come quantized. An operator on codes is the float operator between a dequantize and a quantize.

As with PyTorch's, such a pair becomes one rounding, from which the compiler takes the model's own scales.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

from ...torch.builder import UnsupportedError, Value
from ...torch.converters import layers
from ...torch.converters import quantized as aten
from ..builder import FoldingBuilder
from ..nodes import CONVERTERS, Converter, Node, converts, padded
from ..tensors import NARROW_RANGES, dtype_of
from ..weights import symmetric
from . import movement, products, resize, windows

_MICROSOFT = "com.microsoft."


def _range_of(g: FoldingBuilder, codes: Value) -> tuple[int, int]:
    return g.code_ranges.get(codes) or (torch.iinfo(codes.dtype).min, torch.iinfo(codes.dtype).max)


def _spread(g: FoldingBuilder, parameter: Value, x: Value, axis: int, block: int = 0) -> Value:
    """A scale or a zero point, in a shape that broadcasts to x."""
    if parameter.hints in ([], [1]):
        return parameter.reshape()
    if block:
        return parameter.take(axis, g.iota(x.shape[axis]).apply("floor_div", block))
    return (
        parameter.reshape(parameter.shape[0], *[1] * (x.rank - 1 - x.axis(axis))) if parameter.rank == 1 else parameter
    )


def _grid(scale: Value, zero: Value | None, least: int, most: int) -> list[Any] | None:
    """The numbers of a fixed quantization of the whole tensor."""
    tensors = [scale.constant, torch.tensor(0) if zero is None else zero.constant]
    numbers = [tensor.item() for tensor in tensors if tensor is not None and tensor.numel() == 1]
    return [*numbers, least, most] if len(numbers) == 2 else None


def quantized(
    g: FoldingBuilder, x: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0, code_type: int = 0
) -> Value:
    dtype = zero.dtype if zero else torch.int8 if code_type in NARROW_RANGES else dtype_of(code_type or 2)
    least, most = _range_of(g, zero) if zero else NARROW_RANGES.get(code_type) or _range_of(g, g.tensor(0, dtype))
    steps = (x.to(scale.dtype) / _spread(g, scale, x, axis, block)).apply("round")
    steps = steps + _spread(g, zero, x, axis, block) if zero else steps
    codes = steps.apply("clamp", alpha=least, beta=most).to(dtype)
    g.code_ranges[codes] = least, most
    if grid := _grid(scale, zero, least, most):
        codes.quantized_from = x, grid
    return codes


def dequantized(
    g: FoldingBuilder, codes: Value, scale: Value, zero: Value | None, axis: int = 1, block: int = 0
) -> Value:
    least, most = _range_of(g, codes)
    scales, zeros = _spread(g, scale, codes, axis, block), zero and _spread(g, zero, codes, axis, block)
    if grid := _grid(scale, zero, least, most):
        result = aten.dequantize(g, codes, grid[0], grid[1], least, most, None)
    else:
        result = _centred(g, codes, zeros) * scales
        if codes.constant is not None and not block:
            aten.note_scales(g, scale, zero or 0, least, most)
    if result.constant is not None and scales.constant is not None and most - least == 255:
        points = zeros.constant if zeros else torch.tensor(0)
        if points is not None and (points != least + 128).any():
            g.uneven_steps[result] = scales.constant
    return result


def _centred(g: FoldingBuilder, codes: Value, zero: Value | None, dtype: torch.dtype = torch.float32) -> Value:
    def widened(value: Value) -> Value:
        return g.as_floats.get(value, value).to(dtype)

    return widened(codes) - widened(zero) if zero else widened(codes)


@converts("QuantizeLinear", f"{_MICROSOFT}QuantizeLinear")
def quantize(g: FoldingBuilder, node: Node, x: Value, scale: Value, zero: Value | None = None) -> Value:
    return quantized(g, x, scale, zero, node.get("axis", 1), node.get("block_size", 0), node.get("output_dtype", 0))


@converts("DequantizeLinear", f"{_MICROSOFT}DequantizeLinear")
def dequantize(g: FoldingBuilder, node: Node, codes: Value, scale: Value, zero: Value | None = None) -> Value:
    return dequantized(g, codes, scale, zero, node.get("axis", 1), node.get("block_size", 0))


def _dynamic(g: FoldingBuilder, x: Value) -> list[Value]:
    """The codes, the scale and the zero point that span x in bytes."""
    # The CPU has a fast kernel for the largest of each column, and for no smallest.
    most, high = (
        own.reduce("amax", *range(x.rank - 1)).reduce("amax", -1).reshape().apply("relu") for own in (x.apply("neg"), x)
    )
    low = most.apply("neg")
    scale = g.where(high.apply("eq", low), 1, (high - low) / 255, x.dtype)
    zero = (0 - low / scale).apply("clamp", alpha=0, beta=255).apply("round")
    codes = ((x / scale).apply("round") + zero).apply("clamp", alpha=0, beta=255)
    g.as_floats.update({own.to(torch.uint8): own for own in (codes, zero)})
    return [codes.to(torch.uint8), scale, zero.to(torch.uint8)]


converts("DynamicQuantizeLinear")(lambda g, node, x: _dynamic(g, x))


@converts("MatMulInteger", "ConvInteger")
def integer_product(g: FoldingBuilder, node: Node, a: Value, b: Value, *zeros: Value | None) -> Value:
    a_zero, b_zero = padded(zeros, 2)
    is_conv = node.op == "ConvInteger"

    def in_dtype(dtype: torch.dtype) -> Value:
        left = _centred(g, a, a_zero and (a_zero if a_zero.hints in ([], [1]) else _spread(g, a_zero, a, -2)), dtype)
        right = _centred(g, b, b_zero and _spread(g, b_zero, b, 0 if is_conv else -1), dtype)
        return windows.conv(g, node, left, right) if is_conv else layers.matmul(g, left, right)

    # float64 holds every sum exactly. Models go on in float32, for which that is precise enough and much faster.
    exact = in_dtype(torch.float64).to(torch.int32)
    g.as_floats[exact] = in_dtype(torch.float32)
    return exact


def scaled_product(
    g: FoldingBuilder, a: Value, b: Value, a_scale: Value, b_scale: Value, *optional: Value | None
) -> Value:
    a_zero, b_zero, bias = padded(optional, 3)
    result = layers.matmul(g, _centred(g, a, a_zero) * a_scale, _centred(g, b, b_zero) * b_scale)
    return result + bias if bias else result


converts(f"{_MICROSOFT}MatMulIntegerToFloat")(lambda g, node, *inputs: scaled_product(g, *inputs))


@converts(f"{_MICROSOFT}DynamicQuantizeMatMul")
def dynamic_product(
    g: FoldingBuilder, node: Node, x: Value, b: Value, b_scale: Value, *optional: Value | None
) -> Value:
    codes, scale, zero = _dynamic(g, x)
    return scaled_product(g, codes, b, scale, b_scale, zero, *optional)


def _operand(g: FoldingBuilder, inputs: Sequence[Any], first: int, axis: int = 1) -> Value:
    """From three inputs in a row: the codes, their scale and their zero point."""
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


@converts(f"{_MICROSOFT}QGemm")
def gemm(g: FoldingBuilder, node: Node, *inputs: Any) -> Value:
    a, b = _operand(g, inputs, 0), _operand(g, inputs, 3, 0 if node.get("transB", 0) else 1)
    bias, scale, zero = padded(inputs[6:], 3)
    result = products.gemm(
        g, node, a, b, bias and bias.to(torch.float32) * (inputs[1] * inputs[4] * node.get("alpha", 1.0))
    )
    return quantized(g, result, scale, zero) if scale else result


@converts(
    *(
        f"{_MICROSOFT}QLinear{op}"
        for op in ("Add", "Mul", "Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool", "Softmax")
    )
)
def on_codes(g: FoldingBuilder, node: Node, *inputs: Any) -> Value:
    op, axis = node.op.removeprefix("QLinear"), -1 if node.get("channels_last", 0) else 1
    count = 2 if op in ("Add", "Mul") else 1
    operands = [_operand(g, inputs, 3 * i) for i in range(count)]
    plain = dataclasses.replace(node, op=op, opset=node.get("opset", 13))
    result = CONVERTERS[op](g, plain, operands[0].move(axis, 1) if axis < 0 else operands[0], *operands[1:])
    scale, zero = padded(inputs[3 * count :], 2)
    return quantized(g, result.move(1, axis) if axis < 0 else result, scale, zero or g.tensor(0, inputs[0].dtype))


@converts(f"{_MICROSOFT}QLinearConcat")
def concat(g: FoldingBuilder, node: Node, scale: Value, zero: Value, *inputs: Any) -> Value:
    parts = [_operand(g, inputs, i) for i in range(0, len(inputs), 3)]
    return quantized(g, g.concat(parts, node.get("axis")), scale, zero)


def _keeping_scales(converter: Converter) -> Converter:
    """Codes that are only moved or picked stay on their steps, so the layers around them can stay on integers."""

    def convert(g: FoldingBuilder, node: Node, x: Value, *others: Value | None) -> Any:
        gives_places = node.op == "MaxPool" and node.gives(1)
        blends = node.get("mode", "nearest") != "nearest"
        crops = "crop" in node.get("coordinate_transformation_mode", "")
        # A Resize that blends, or that fills what lies outside its crop, makes values that its input does not have.
        if x.quantized_from is None or x.constant is not None or gives_places or blends or crops:
            return converter(g, node, x, *others)
        grid = x.quantized_from[1]
        scale, zero = g.tensor(grid[0], torch.float32), g.tensor(grid[1], x.dtype)
        g.code_ranges[zero] = _range_of(g, x)
        results = converter(g, node, dequantized(g, x, scale, zero), *others)
        return [quantized(g, own, scale, zero) for own in (results if isinstance(results, list) else [results])]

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


@converts(f"{_MICROSOFT}MatMulNBits")
def block_product(
    g: FoldingBuilder, node: Node, x: Value, packed: Value, scales: Value, *optional: Value | None
) -> Value:
    zeros, order, bias = padded(optional, 3)
    rows, depth, bits, block = node.get("N"), node.get("K"), node.get("bits", 4), node.get("block_size")
    points = torch.tensor(2.0 ** (bits - 1)) if zeros is None else zeros.constant
    if packed.constant is None or scales.constant is None or points is None or order or node.get("weight_prepacked", 0):
        raise UnsupportedError("its weights must be constants in the plain order")
    blocks = -(-depth // block)
    if zeros:
        points = (points.reshape(rows, -1) if points.is_floating_point() else _unpacked(points, rows, bits))[
            :, :blocks, None
        ]
    codes = _unpacked(packed.constant, rows, bits).reshape(rows, blocks, block).float()
    weight = ((codes - points) * scales.constant.reshape(rows, blocks, 1)).flatten(1)[:, :depth]
    return layers.linear(g, x, g.constant(weight), bias)
