"""Runs an XNNPACK graph in PyTorch. As in PT2E, a quantized tensor is held as its dequantized floats."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F

from ..._core import Error
from .flatbuffer import Table, expect
from .pte_plan import Tensor
from .translation import Delegated
from .xnnpack_graph import Graph, Node, Value

_QUANTIZED = torch.ops.quantized_decomposed
_CHANNELS_LAST, _AS_PYTORCH = (0, 2, 3, 1), (0, 3, 1, 2)
# Flags of nodes.
_TRANSPOSES, _OLD_TENSORFLOW, _ALIGNS_CORNERS = 1, 4, 8


@dataclasses.dataclass(frozen=True)
class _Permuted:
    """A deferred `tensor.permute(order)`. XNNPACK's images are channels last, so most deferred transposes cancel."""

    tensor: torch.Tensor
    order: tuple[int, ...]

    @staticmethod
    def of(tensor: torch.Tensor) -> "_Permuted":
        return _Permuted(tensor, tuple(range(tensor.ndim)))

    def before(self, order: Sequence[int] | None = None) -> torch.Tensor:
        """Returns the tensor that `order` would permute into this one. Leading axes of size 1 are added if needed."""
        order = range(len(self.order)) if order is None else order
        added = len(order) - len(self.order)
        tensor = self.tensor.reshape(*[1] * added, *self.tensor.shape) if added else self.tensor
        padded_order = [*range(added), *(axis + added for axis in self.order)]
        axes = [padded_order[list(order).index(axis)] for axis in range(len(order))]
        return tensor if axes == sorted(axes) else tensor.permute(axes)


def _limits(value: Value) -> tuple[int, int, torch.dtype]:
    return torch.iinfo(value.dtype).min, torch.iinfo(value.dtype).max, value.dtype


def _quantized(x: torch.Tensor, value: Value) -> Any:
    return _QUANTIZED.quantize_per_tensor(x.float(), *value.qparams, *_limits(value)) if value.qparams else x


def _dequantized(integers: torch.Tensor, value: Value) -> Any:
    return _QUANTIZED.dequantize_per_tensor(integers, *value.qparams, *_limits(value)) if value.qparams else integers


def _fake_quantize_tokens(x: torch.Tensor, axes: int) -> torch.Tensor:
    """Fake-quantizes dynamically to 8 bits, with one scale over the last `axes` axes."""
    last = list(range(-axes, 0))
    low, high = x.amin(last, keepdim=True).clamp(max=0), x.amax(last, keepdim=True).clamp(min=0)
    steps = 255 / (high - low).clamp(min=1e-30)
    first = (low * steps).round()
    return (((x * steps).round() - first).clamp(0, 255) + first) / steps


class _Run:
    def __init__(self, graph: Graph, known: dict[int, _Permuted]) -> None:
        self.graph, self.known = graph, known
        self.fields: Table

    def operand(self, field: int) -> _Permuted:
        return self.known[self.fields.number(field)]

    def optional(self, field: int, like: torch.Tensor) -> torch.Tensor | None:
        return self.operand(field).before().to(like.dtype) if self.fields.number(field) in self.known else None

    def pair(self, field: int) -> list[int]:
        return [self.fields.number(field), self.fields.number(field + 1)]

    def add(self, node: Node) -> None:
        if node.kind not in _NODES:
            raise Error(f"Dragonet lacks its XNNPACK operator number {node.kind}; export it with no partitioner")
        self.fields, (compute, output) = node.fields, _NODES[node.kind]
        result, index = compute(self), node.fields.number(output)
        tensor, value = result.tensor, self.graph.values[index]
        expect(tensor.ndim == len(value.shape) or tensor.numel() == 1, "a tensor in an XNNPACK part has the wrong rank")
        if node.bounds == (0, math.inf):
            tensor = tensor.relu()
        elif node.bounds != (-math.inf, math.inf):
            tensor = tensor.clamp(*(bound if math.isfinite(bound) else None for bound in node.bounds))
        if value.token_axes:
            self.known[index] = _Permuted.of(
                _fake_quantize_tokens(_Permuted(tensor, result.order).before(), value.token_axes)
            )
            return
        tensor = _dequantized(_quantized(tensor, value), value) if value.qparams else tensor.to(value.dtype)
        self.known[index] = _Permuted(tensor, result.order)


def _unary(function: Callable[[torch.Tensor], torch.Tensor], run: _Run, field: int = 0) -> _Permuted:
    return _Permuted(function(run.operand(field).tensor), run.operand(field).order)


def _binary(function: Callable[..., torch.Tensor], run: _Run) -> _Permuted:
    operands = run.operand(0), run.operand(1)
    order = max((operand.order for operand in operands), key=len)
    return _Permuted(function(*(operand.before(order) for operand in operands)), order)


def _prelu(run: _Run) -> _Permuted:
    x, slopes = run.operand(0), run.operand(1).tensor.flatten()
    if x.order[-1] == 1:
        return _Permuted(F.prelu(x.tensor, slopes), x.order)
    return _Permuted.of(torch.where(x.before() < 0, x.before() * slopes, x.before()))


def _linear(run: _Run) -> _Permuted:
    x, weight = run.operand(0).before(), run.operand(1).before()
    weight = weight.t() if run.fields.number(4) & _TRANSPOSES else weight
    return _Permuted.of(F.linear(x, weight.to(x.dtype), run.optional(2, x)))


def _matmul(run: _Run) -> _Permuted:
    a, b = run.operand(0).before(), run.operand(1).before()
    return _Permuted.of(a @ (b.mT if run.fields.number(3) & _TRANSPOSES else b))


def _padded(run: _Run, x: torch.Tensor, most: Sequence[float], value: float = 0) -> tuple[torch.Tensor, list[int]]:
    """Returns `x` and the padding that is left for the operator, which supports only equal padding on both sides."""
    top, right, bottom, left = *run.pair(0), *run.pair(2)
    if (top, left) == (bottom, right) and top <= most[0] and left <= most[1]:
        return x, [top, left]
    return F.pad(x, (left, right, top, bottom), value=value), [0, 0]


def _convolution(run: _Run, weight_axes: tuple[int, ...]) -> _Permuted:
    x, padding = _padded(run, run.operand(15).before(_CHANNELS_LAST), [math.inf] * 2)
    weight = run.operand(16).before().permute(weight_axes).to(x.dtype)
    y = F.conv2d(x, weight, run.optional(17, x), run.pair(6), padding, run.pair(8), run.fields.number(12))
    return _Permuted(y, _CHANNELS_LAST)


def _transposed_convolution(run: _Run) -> _Permuted:
    x, groups = run.operand(15).before(_CHANNELS_LAST), run.fields.number(12)
    top, right, bottom, left = *run.pair(0), *run.pair(2)
    expect((top, left) == (bottom, right), "a transposed convolution is padded unevenly")
    weight = run.operand(16).before().unflatten(0, (groups, -1)).permute(0, 4, 1, 2, 3).flatten(0, 1).to(x.dtype)
    y = F.conv_transpose2d(x, weight, run.optional(17, x), run.pair(6), [top, left], run.pair(13), groups, run.pair(8))
    return _Permuted(y, _CHANNELS_LAST)


def _max_pool(run: _Run) -> _Permuted:
    x, padding = _padded(run, run.operand(10).before(_CHANNELS_LAST), [size // 2 for size in run.pair(4)], -math.inf)
    return _Permuted(F.max_pool2d(x, run.pair(4), run.pair(6), padding, run.pair(8)), _CHANNELS_LAST)


def _average_pool(run: _Run) -> _Permuted:
    top, right, bottom, left = *run.pair(0), *run.pair(2)
    expect((top, left) == (bottom, right), "an average is padded unevenly")
    x = run.operand(10).before(_CHANNELS_LAST)
    return _Permuted(F.avg_pool2d(x, run.pair(4), run.pair(6), [top, left], count_include_pad=False), _CHANNELS_LAST)


def _global_average(run: _Run) -> _Permuted:
    y = F.adaptive_avg_pool2d(run.operand(0).before(_CHANNELS_LAST), 1)
    keeps_axes = len(run.graph.values[run.fields.number(1)].shape) == 4
    return _Permuted(y, _CHANNELS_LAST) if keeps_axes else _Permuted.of(y.flatten(1))


def _resize(run: _Run) -> _Permuted:
    flags = run.fields.number(4)
    expect(not flags & _OLD_TENSORFLOW, "a resize is not PyTorch's")
    x = run.operand(2).before(_CHANNELS_LAST)
    y = F.interpolate(x, run.pair(0), mode="bilinear", align_corners=bool(flags & _ALIGNS_CORNERS))
    return _Permuted(y, _CHANNELS_LAST)


def _transpose(run: _Run) -> _Permuted:
    x, axes = run.operand(2), run.fields.numbers(1)
    expect(sorted(axes) == sorted(x.order), "a transpose has the wrong axes")
    return _Permuted(x.tensor, tuple(x.order[axis] for axis in axes))


def _pad(run: _Run) -> _Permuted:
    x = run.operand(3)
    sides = dict(zip(x.order, zip(run.fields.numbers(0), run.fields.numbers(1), strict=True), strict=True))
    amounts = [amount for axis in sorted(sides, reverse=True) for amount in sides[axis]]
    return _Permuted(F.pad(x.tensor, amounts, value=run.fields.number(2, "f")), x.order)


def _slice(run: _Run) -> _Permuted:
    x = run.operand(3)
    tensor, whole = x.tensor, run.graph.values[run.fields.number(3)].shape
    for axis, start, size, full_size in zip(x.order, run.fields.numbers(1), run.fields.numbers(2), whole, strict=True):
        tensor = tensor.narrow(axis, start, size) if size not in (0, full_size) else tensor
    return _Permuted(tensor, x.order)


def _concatenate(count: int, run: _Run) -> _Permuted:
    parts = [run.operand(field) for field in (1, 2, 3, 4, 7)[:count]]
    order = parts[0].order
    return _Permuted(torch.cat([item.before(order) for item in parts], order[run.fields.number(0)]), order)


def _attention(run: _Run) -> _Permuted:
    q, k, v, scale, mask = (run.operand(field).before() for field in range(5))
    return _Permuted.of(F.scaled_dot_product_attention(q * scale, k, v, mask, scale=1))


_UNARY: dict[int, Callable[[torch.Tensor], torch.Tensor]] = {
    # A clamp, a conversion and a copy. `_Run.add` does all three for any node.
    **dict.fromkeys((6, 18, 46), lambda x: x),
    4: torch.sigmoid,
    17: torch.floor,
    22: torch.sqrt,
    23: torch.ceil,
    24: F.hardswish,
    27: torch.neg,
    28: torch.square,
    30: torch.abs,
    40: torch.rsqrt,
    41: torch.log,
    42: F.gelu,
    43: torch.tanh,
    44: torch.exp,
    45: torch.sin,
    47: torch.cos,
    48: functools.partial(F.gelu, approximate="tanh"),
}
_BINARY: dict[int, Callable[..., torch.Tensor]] = {
    1: torch.add,
    8: torch.div,
    12: torch.minimum,
    15: torch.mul,
    16: torch.sub,
    26: torch.maximum,
}
# By each operator's number: the function that computes it, and the field that names its output.
_NODES: dict[int, tuple[Callable[[_Run], _Permuted], int]] = {
    **{kind: (functools.partial(_unary, function), 1) for kind, function in _UNARY.items()},
    **{kind: (functools.partial(_binary, function), 2) for kind, function in _BINARY.items()},
    **{kind: (functools.partial(_concatenate, count), 5) for kind, count in ((32, 2), (33, 3), (34, 4), (38, 5))},
    2: (_linear, 3),
    3: (lambda run: _Permuted.of(run.operand(0).before().softmax(-1)), 1),
    5: (_transpose, 3),
    7: (lambda run: _convolution(run, _AS_PYTORCH), 18),
    9: (_resize, 3),
    10: (_pad, 4),
    11: (_average_pool, 11),
    13: (lambda run: _convolution(run, (3, 0, 1, 2)), 18),  # Depthwise.
    14: (_max_pool, 11),
    19: (_global_average, 1),
    20: (lambda run: _Permuted.of(run.operand(2).before().reshape([n or -1 for n in run.fields.numbers(1)])), 3),
    25: (lambda run: _unary(lambda x: F.leaky_relu(x, run.fields.number(0, "f")), run, 1), 2),
    29: (lambda run: _unary(lambda x: F.elu(x, run.fields.number(0, "f")), run, 1), 2),
    31: (_prelu, 2),
    35: (_slice, 4),
    36: (_attention, 5),
    37: (_matmul, 2),
    39: (_transposed_convolution, 18),
}


def _stored(value: Value) -> list[torch.Tensor]:
    """Returns a constant's content, followed by its scales if it stays quantized."""
    assert value.content is not None
    if value.dtype == torch.int32 and (value.qparams or value.scales is not None):
        return [value.content * (value.scales if value.scales is not None else (value.qparams or (1, 0))[0])]
    return [value.content] if value.scales is None else [value.content, value.scales]


def _constant(value: Value, content: torch.Tensor, scales: torch.Tensor | None = None) -> Any:
    if scales is None:
        return content if content.is_floating_point() else _dequantized(content, value)
    most = 2 ** (value.bits - 1) - 1
    return _QUANTIZED.dequantize_per_channel(content, scales, None, value.axis, -most - 1, most, torch.int8)


def delegated(graph: Graph, arguments: Sequence[Tensor]) -> Delegated:
    for node in graph.nodes:
        # XNNPACK treats an unpadded 1x1 convolution as a linear layer, and so quantizes each pixel separately.
        if node.kind == 7 and [node.fields.number(i) for i in (*range(8), 12)] == [0] * 4 + [1] * 5:
            x = graph.values[node.fields.number(15)]
            x.token_axes = min(x.token_axes, 1)
    stored = {index: _stored(value) for index, value in graph.values.items() if value.content is not None}
    count = len(arguments) - len(graph.outputs)

    def function(*given: torch.Tensor) -> list[torch.Tensor]:
        rest = iter(given[count:])
        known = {
            index: _Permuted.of(_constant(graph.values[index], *(next(rest) for _ in parts)))
            for index, parts in stored.items()
        }
        for position, index in graph.inputs.items():
            known[index] = _Permuted(_dequantized(given[position], graph.values[index]), arguments[position].order)
        run = _Run(graph, known)
        for node in graph.nodes:
            run.add(node)
        outputs = []
        for position in range(count, len(arguments)):
            index, wanted = graph.outputs[position], arguments[position]
            tensor = known[index].before(wanted.order) if wanted.order else known[index].tensor.reshape(())
            outputs.append(_quantized(tensor, graph.values[index]))
        return outputs

    return Delegated(function, count, [tensor for parts in stored.values() for tensor in parts])
