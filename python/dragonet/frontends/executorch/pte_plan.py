"""One method of a .pte as it is stored: its values, and its instructions."""

import dataclasses
import math
from typing import Any

import torch

from ..._core import Error
from .flatbuffer import DamagedError, Table, expect
from .pte_data import Data, tensor_over

DTYPES = dict(enumerate([torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.half, torch.float]))
DTYPES |= {7: torch.double, 11: torch.bool, 15: torch.bfloat16, 27: torch.uint16}
_COMPLEX = (8, 9, 10)
_SHARED_ARENA = 2
# Far above any phone's memory. A damaged size then fails before anything is allocated.
_MOST_TENSOR_BYTES = 1 << 35


@dataclasses.dataclass(frozen=True)
class Tensor:
    dtype: torch.dtype
    shape: tuple[int, ...]  # For a dynamic tensor, the upper bounds.
    order: tuple[int, ...]  # The axes in memory order, the outermost first.
    is_dynamic: bool = False
    address: tuple[int, int] | None = None  # An arena, and an offset in it.
    name: str = ""
    content: torch.Tensor | None = None  # A constant's value, or a state's initial value.

    def from_memory(self, stored: torch.Tensor) -> torch.Tensor:
        is_plain = list(self.order) == sorted(self.order)
        return stored if is_plain else stored.permute([self.order.index(axis) for axis in range(len(self.order))])

    def in_memory(self, tensor: torch.Tensor) -> torch.Tensor:
        return tensor if list(self.order) == sorted(self.order) else tensor.permute(self.order)

    @property
    def sharing_key(self) -> object:
        """The key by which methods share this tensor if it is a state, or None if they cannot share it."""
        if self.address is None:
            return self.name or None
        return self.address if self.address[0] == _SHARED_ARENA else None

    @property
    def is_empty(self) -> bool:
        return 0 in self.shape

    @property
    def stored_shape(self) -> list[int]:
        return [self.shape[axis] for axis in self.order]


@dataclasses.dataclass(frozen=True)
class References:
    """A list of the indices of other values, with -1 for None."""

    items: list[int]


@dataclasses.dataclass(frozen=True)
class Kernel:
    name: str  # Such as aten::add.
    overload: str
    arguments: list[int]


@dataclasses.dataclass(frozen=True)
class Delegate:
    backend: str
    data: memoryview
    settings: dict[str, memoryview]
    arguments: list[int]


@dataclasses.dataclass(frozen=True)
class Move:
    source: int
    target: int


@dataclasses.dataclass(frozen=True)
class JumpUnless:
    condition: int
    target: int


Instruction = Kernel | Delegate | Move | JumpUnless | None  # None is an instruction that frees memory.


@dataclasses.dataclass
class Plan:
    name: str
    values: list[Any]
    inputs: list[int]
    outputs: list[int]
    output_nesting: str
    instructions: list[Instruction]


def _read_tensor(table: Table, data: Data, arenas: list[int]) -> Tensor:
    if (code := table.number(0, "b")) not in DTYPES:
        kind = "complex numbers, as an FFT does" if code in _COMPLEX else f"a tensor of PyTorch's dtype number {code}"
        raise Error(f"it has {kind}, which Dragonet lacks; compute that part outside the model")
    shape, order = tuple(table.numbers(2, "i")), tuple(table.numbers(3, "B"))
    expect(sorted(order) == list(range(len(shape))) and min(shape, default=0) >= 0, "a tensor's shape is impossible")
    size = math.prod(shape) * DTYPES[code].itemsize
    expect(size <= _MOST_TENSOR_BYTES, "a tensor is impossibly large")
    address, place, extra = None, table.optional(6), table.optional(9)
    if place is not None:
        address = (place.number(0), place.number(1) | place.number(2) << 32)
        expect(address[1] + size <= arenas[address[0]], "a tensor lies outside its memory")
    tensor = Tensor(DTYPES[code], shape, order, table.number(8, "b") != 0, address, extra.text(1) if extra else "")
    if extra is not None and extra.number(2, "b"):
        stored = data.named(tensor.name)
    elif not (index := table.number(5)):
        return tensor
    else:
        stored = data.initial_state(extra.number(0, "Q") if extra else 0, index) if place else data.constant(index)
    content = tensor.from_memory(tensor_over(stored, tensor.dtype, tensor.stored_shape)).contiguous()
    return dataclasses.replace(tensor, content=content)


def _read_value(value: Table, data: Data, arenas: list[int]) -> Any:
    kind, table = value.union(0)
    match kind:
        case 1:
            return None
        case 2 | 3 | 4:
            return table.number(0, "q?d"[kind - 2])
        case 5:
            return _read_tensor(table, data, arenas)
        case 6:
            return table.text(0)
        case 8 | 9:
            return table.numbers(0, "d?"[kind - 8])
        case 7 | 10 | 11:
            return References(table.numbers(0, "q" if kind == 7 else "i"))
    raise DamagedError("a value is of an unknown kind")


def _read_instruction(instruction: Table, operators: list[Table], delegates: list[Table], data: Data) -> Instruction:
    kind, table = instruction.union(0)
    match kind:
        case 1:
            operator = operators[table.number(0)]
            return Kernel(operator.text(0), operator.text(1), table.numbers(1))
        case 2:
            delegate = delegates[table.number(0)]
            settings = {setting.text(0): setting.blob(1) for setting in delegate.tables(2)}
            return Delegate(delegate.text(0), data.delegate(delegate.table(1)), settings, table.numbers(1))
        case 3:
            return Move(table.number(0), table.number(1))
        case 4:
            return JumpUnless(table.number(0), table.number(1))
        case 5:
            return None
    raise DamagedError("an instruction is of an unknown kind")


def _read_plan(table: Table, data: Data) -> Plan:
    arenas, operators, delegates, nesting = table.numbers(8, "q"), table.tables(6), table.tables(7), table.optional(1)
    (chain,) = table.tables(5)
    return Plan(
        table.text(0),
        [_read_value(value, data, arenas) for value in table.tables(2)],
        table.numbers(3),
        table.numbers(4),
        nesting.text(1) if nesting else "",
        [_read_instruction(instruction, operators, delegates, data) for instruction in chain.tables(2)],
    )


def read_plans(data: Data) -> list[Plan]:
    plans = [_read_plan(table, data) for table in data.root.tables(1)]
    expect(plans and len({plan.name for plan in plans}) == len(plans), "it has no method, or two with the same name")
    return plans
