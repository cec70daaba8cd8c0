"""Operators that make tensors from numbers and shapes."""

import onnx
import torch

from ...torch.builder import Dim, UnsupportedError, Value, larger, product, widened
from ...torch.converters import creation as aten
from ..builder import FoldingBuilder
from ..nodes import Node, converts
from ..sizes import divide_up
from ..tensors import NARROW_RANGES, dtype_of, from_proto


def stored_constant(g: FoldingBuilder, stored: onnx.TensorProto) -> Value:
    tensor = from_proto(stored)
    value = g.constant(tensor.to(widened(tensor.dtype)))
    if stored.data_type in NARROW_RANGES:
        g.quantized_ranges[value] = NARROW_RANGES[stored.data_type]
    return value


def _dtype(node: Node, default: torch.dtype) -> torch.dtype:
    return widened(dtype_of(node.get("dtype"))) if "dtype" in node.attributes else default


@converts("Constant")
def constant(g: FoldingBuilder, node: Node) -> Value:
    ((kind, value),) = node.attributes.items()
    if kind == "value":
        return stored_constant(g, value)
    if not kind.startswith(("value_float", "value_int")):
        raise UnsupportedError("Dragonet has no string or sparse tensors")
    return g.constant(torch.tensor(value, dtype=torch.int64 if "int" in kind else torch.float32))


@converts("ConstantOfShape")
def constant_of_shape(g: FoldingBuilder, node: Node, shape: Value) -> Value:
    fill = stored_constant(g, node.get("value")).reshape() if "value" in node.attributes else g.tensor(0, torch.float32)
    return fill.expand(*g.dims(shape, nonnegative=True))


@converts("Shape")
def shape_of(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return g.vector(x.shape[node.get("start", 0) : node.get("end", None)])


@converts("Size")
def size_of(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return g.vector([product(x.shape)]).reshape()


@converts("Range")
def arange(g: FoldingBuilder, node: Node, start: Value, limit: Value, delta: Value) -> Value:
    start, limit, delta = (item.reshape() for item in (start, limit, delta))
    if start.dtype.is_floating_point:
        span = limit.to(torch.float64) - start.to(torch.float64)
        (length,) = g.dims((span / delta).apply("ceil").apply("maximum", 0), nonnegative=True)
    else:
        first, last, step = (g.dims(item)[0] for item in (start, limit, delta))
        length = larger(divide_up(last - first, step) if g.sizes.is_nonnegative(step) else -((first - last) // step), 0)
    steps = g.iota(length).to(start.dtype)
    steps = steps if delta.constant == 1 else steps * delta
    return steps if start.constant == 0 else steps + start


def diagonal_offsets(g: FoldingBuilder, rows: Dim, columns: Dim) -> Value:
    """Returns how far each element of a matrix lies to the right of the main diagonal."""
    return g.iota(columns) - g.iota(rows).unsqueeze(1)


@converts("EyeLike")
def eye_like(g: FoldingBuilder, node: Node, x: Value) -> Value:
    return diagonal_offsets(g, *x.shape).apply("eq", node.get("k", 0)).to(_dtype(node, x.dtype))


@converts("Trilu", "com.microsoft.Trilu")
def triangle(g: FoldingBuilder, node: Node, x: Value, k: Value | None = None) -> Value:
    kept = diagonal_offsets(g, *x.shape[-2:]).apply("ge" if node.get("upper", 1) else "le", k.reshape() if k else 0)
    return g.where(kept, x, 0, x.dtype)


@converts("OneHot")
def one_hot(g: FoldingBuilder, node: Node, indices: Value, depth: Value, values: Value) -> Value:
    (count,) = g.dims(depth, nonnegative=True)
    axis, indices = node.get("axis", -1) % (indices.rank + 1), indices.to(torch.int64)
    places = g.where(indices.apply("lt", 0), indices + count, indices, torch.int64).unsqueeze(axis)
    classes = g.iota(count).reshape(count, *[1] * (indices.rank - axis))
    off, on = (values.slice(0, i, 1).reshape() for i in (0, 1))
    return g.where(places.apply("eq", classes), on, off, values.dtype)


@converts("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli")
def random(g: FoldingBuilder, node: Node, like: Value | None = None) -> Value:
    shape, dtype = like.shape if like else node.get("shape"), _dtype(node, like.dtype if like else torch.float32)
    g.node, g.result = node, g.tensor(0, dtype if dtype.is_floating_point else torch.float32)  # type: ignore[assignment]
    if like and node.op == "Bernoulli":
        numbers = aten.bernoulli(g, like)
    elif "Normal" in node.op:
        numbers = aten.randn(g, shape) * node.get("scale", 1.0) + node.get("mean", 0.0)
    else:
        numbers = aten.rand(g, shape) * (node.get("high", 1.0) - node.get("low", 0.0)) + node.get("low", 0.0)
    result = numbers.to(dtype)
    g.findings.draws[node.name] = lambda: g.computed(result)
    return result
