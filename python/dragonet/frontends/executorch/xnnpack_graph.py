"""An XNNPACK delegate's graph as it is stored."""

import dataclasses
import math
from collections.abc import Callable

import torch

from ..._core import Error
from .flatbuffer import Table, expect, has_mark, part, unpack
from .pte_data import tensor_over

_INPUT, _OUTPUT = 1, 2
_PER_CHANNEL, _PER_TENSOR, _PER_TOKEN, _PER_GROUP = 1, 2, 3, 4
_NIBBLES = (8, 10)
_DTYPES = {1: torch.float, 2: torch.half, 14: torch.bfloat16, **dict.fromkeys((4, *_NIBBLES), torch.uint8)}
_DTYPES |= dict.fromkeys((3, 6, 9), torch.int8) | dict.fromkeys((5, 7, 12), torch.int32)


@dataclasses.dataclass
class Value:
    dtype: torch.dtype
    shape: list[int]
    content: torch.Tensor | None = None
    qparams: tuple[float, int] | None = None  # One scale and zero point for the whole tensor.
    scales: torch.Tensor | None = None  # Or a scale for each position along `axis`.
    axis: int = 0
    bits: int = 8
    token_axes: int = 0  # If not 0, the value is quantized dynamically, with one scale over this many last axes.


@dataclasses.dataclass(frozen=True)
class Node:
    kind: int
    fields: Table
    bounds: tuple[float, float]


class Graph:
    def __init__(self, data: memoryview, named: Callable[[str], memoryview]) -> None:
        expect(has_mark(data, 4, b"XH00"), "an XNNPACK part has no header")
        start, size, constants_start, constants_size = unpack(data, 10, "IIIQ")
        root = Table.root(part(data, start, size))
        self._constants, self._places, self._named = part(data, constants_start, constants_size), root.tables(8), named
        self.values: dict[int, Value] = {}
        # Maps positions among the delegate's arguments to values, as `outputs` does.
        self.inputs: dict[int, int] = {}
        self.outputs: dict[int, int] = {}
        for entry in root.tables(2):
            kind, table = entry.union(0)
            tensor = table if kind == 1 else table.table(0)
            self.values[tensor.number(6)] = value = self._read_value(tensor)
            if kind != 1:
                self._read_quantization(value, *table.union(1))
            for flag, ports in ((_INPUT, self.inputs), (_OUTPUT, self.outputs)):
                if tensor.number(5) & flag:
                    ports[tensor.number(4)] = tensor.number(6)
        self.nodes = [Node(*node.union(0), _bounds(node.optional(3))) for node in root.tables(1)]

    def _constant(self, index: int) -> memoryview:
        place = self._places[index]
        key = place.text(2)
        return self._named(key) if key else part(self._constants, place.number(0, "Q"), place.number(1, "Q"))

    def _read_value(self, tensor: Table) -> Value:
        code, shape, index = tensor.number(0, "h"), tensor.numbers(2), tensor.number(3)
        if code not in _DTYPES:
            raise Error(f"an XNNPACK part has a tensor of its type {code}, which Dragonet lacks")
        value = Value(_DTYPES[code], shape)
        if index and code in _NIBBLES:
            rows, depth = shape
            pairs = tensor_over(self._constant(index), torch.uint8, [rows, (depth + 1) // 2])
            integers = torch.stack([pairs & 15, pairs >> 4], -1).flatten(1)[:, :depth].to(torch.int8) - 8
            return Value(torch.int8, shape, integers, bits=4)
        value.content = tensor_over(self._constant(index), value.dtype, shape) if index else None
        return value

    def _read_quantization(self, value: Value, kind: int, table: Table) -> None:
        if kind == _PER_TENSOR:
            value.qparams = table.number(0, "f"), table.number(1, "i")
            expect(0 < value.qparams[0] < math.inf, "a scale is impossible")
        elif kind == _PER_TOKEN:
            value.token_axes = table.number(0, "i")
        elif kind == _PER_CHANNEL:
            value.axis = table.number(1, "i")
            value.scales = self._scales(table, 2, torch.float, value.shape[value.axis])
        else:
            expect(kind == _PER_GROUP and value.content is not None, "a tensor is quantized in an unknown way")
            assert value.content is not None
            # Dragonet's own block quantization is different, so these weights become floats.
            groups = value.content.view(-1, table.number(2, "i"))
            scales = self._scales(table, 4, torch.bfloat16, len(groups))
            value.dtype, value.content = torch.float, (groups * scales[:, None]).view(value.shape)

    def _scales(self, table: Table, index_field: int, dtype: torch.dtype, count: int) -> torch.Tensor:
        """Reads scales from the constant data, or from the table itself in older files."""
        if index := table.number(index_field):
            return tensor_over(self._constant(index), dtype, [count]).float()
        return torch.tensor(table.numbers(0, "f")).view(count).to(dtype).float()


def _bounds(table: Table | None) -> tuple[float, float]:
    return (table.number(0, "f"), table.number(1, "f")) if table else (-math.inf, math.inf)
