"""A method as steps over numbered values, which PyTorch can run and trace."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .flatbuffer import expect

Values = dict[int, Any]
# A loop of up to this many iterations is unrolled, and can then be one graph on the NPU.
_MOST_UNROLLED = 16


def _reads(steps: Iterable["Step"]) -> list[int]:
    """Returns the values that the steps read before they write them."""
    written: set[int] = set()
    free: dict[int, None] = {}
    for step in steps:
        free |= dict.fromkeys(index for index in step.reads if index not in written)
        written.update(step.writes)
    return list(free)


def run(steps: Iterable["Step"], values: Values) -> Values:
    for step in steps:
        step.run(values)
    return values


def _traced(values: Values, indices: Iterable[int]) -> list[int]:
    """Returns the indices of the traced values, which must be passed as operands to a branch or a loop."""
    return [index for index in indices if isinstance(values.get(index), torch.Tensor | torch.SymInt)]


def _copied(tensor: torch.Tensor) -> torch.Tensor:
    """Copies a result, since a branch or a loop may not return one of its operands."""
    return tensor.clone(memory_format=torch.contiguous_format)


@dataclasses.dataclass
class Call:
    function: Callable[..., Sequence[Any]]
    reads: list[int]
    writes: list[int]

    def run(self, values: Values) -> None:
        values.update(zip(self.writes, self.function(*(values[index] for index in self.reads)), strict=True))


@dataclasses.dataclass
class Branch:
    condition: int
    sides: tuple[list["Step"], list["Step"]]
    writes: list[int]

    @property
    def reads(self) -> list[int]:
        return list(dict.fromkeys([self.condition, *_reads(self.sides[0]), *_reads(self.sides[1])]))

    def run(self, values: Values) -> None:
        condition, operands = values[self.condition], _traced(values, self.reads)
        if isinstance(condition, bool):
            run(self.sides[not condition], values)
            return

        def side(steps: list[Step]) -> Callable[..., tuple[torch.Tensor, ...]]:
            def function(*given: Any) -> tuple[torch.Tensor, ...]:
                inner = run(steps, values | dict(zip(operands, given, strict=True)))
                return tuple(_copied(inner[index]) for index in self.writes)

            return function

        if isinstance(condition, torch.Tensor) and condition.numel() != 1:
            condition = condition.all()
        results = torch.ops.higher_order.cond(condition, *map(side, self.sides), tuple(values[i] for i in operands))
        values.update(zip(self.writes, results, strict=True))


@dataclasses.dataclass
class Loop:
    """Runs `body` for each `index` below `count`, as a map or a scan does."""

    index: int
    count: int
    body: list["Step"]
    # Maps each stacked result to the body's value that it collects along a new first axis.
    stacks: dict[int, int]

    @property
    def _carried(self) -> list[int]:
        written = {index for step in self.body for index in step.writes}
        return [index for index in _reads(self.body) if index in written]

    @property
    def reads(self) -> list[int]:
        return [self.count, *(index for index in _reads(self.body) if index != self.index)]

    @property
    def writes(self) -> list[int]:
        return [self.index, *self._carried, *self.stacks]

    def run(self, values: Values) -> None:
        count = values[self.count]
        if isinstance(count, int) and count <= _MOST_UNROLLED:
            expect(count > 0, "a loop never runs")
            iterations = [run(self.body, values | {self.index: 0})]
            for i in range(1, count):
                iterations.append(run(self.body, iterations[-1] | {self.index: i}))
            values.update({index: iterations[-1][index] for index in self._carried})
            values.update(
                {stack: torch.stack([entry[item] for entry in iterations]) for stack, item in self.stacks.items()}
            )
        else:
            self._run_as_while(values, count)
        values[self.index] = count

    def _run_as_while(self, values: Values, count: Any) -> None:
        # The first iteration runs before the loop, to find the shapes of the stacks.
        first = run(self.body, values | {self.index: 0})
        for stack, item in self.stacks.items():
            first[stack] = first[item].expand(count, *first[item].shape)
        first[self.index] = torch.ones((), dtype=torch.int64)
        changing = self.writes
        fixed = [index for index in _traced(values, self.reads) if index not in changing]

        def among(given: Sequence[Any]) -> Values:
            return values | dict(zip(changing + fixed, given, strict=True))

        def body(*given: Any) -> tuple[torch.Tensor, ...]:
            inner = run(self.body, among(given))
            for stack, item in self.stacks.items():
                inner[stack] = inner[stack].index_copy(0, inner[self.index][None], inner[item][None])
            inner[self.index] = inner[self.index] + 1
            return tuple(_copied(inner[index]) for index in changing)

        results = torch.ops.higher_order.while_loop(
            lambda *given: given[0] < among(given)[self.count],
            body,
            tuple(_copied(first[index]) for index in changing),
            tuple(values[index] for index in fixed),
        )
        values.update(zip(changing, results, strict=True))


Step = Call | Branch | Loop


def expect_shape(tensor: torch.Tensor, shape: Sequence[int]) -> None:
    """Checks a tensor's shape, which also tells export that these sizes cannot vary."""
    problem = "a tensor does not have the shape that is stored for it"
    expect(tensor.ndim == len(shape), problem)
    for size, wanted in zip(tensor.shape, shape, strict=True):
        expect(not statically_known_true(size != wanted), problem)
        torch._check(size == wanted)


def expect_within(tensor: torch.Tensor, bounds: Sequence[int]) -> None:
    beyond = (statically_known_true(size > most) for size, most in zip(tensor.shape, bounds, strict=False))
    expect(not any(beyond), "a tensor is larger than the bounds that are stored for it")
