"""Branches and loops that are decided at run time. Their parts become internal methods."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch

from ..._core import Error
from ..torch.builder import Dim, Size, UnsupportedError, Value
from .builder import FoldingBuilder, Part
from .elements import as_elements
from .steps import Step, Tensors

# The example's loops run at compile time, since the shapes of their results may depend on the iterations.
_MOST_EXAMPLE_ITERATIONS = 100_000


def _passed(operands: Sequence[Any]) -> list[Value]:
    """Returns the tensors that a part takes as inputs.

    Constants stay constants inside, where backends can pack them.
    """
    nested = (_passed(item) if isinstance(item, tuple) else [item] for item in operands)
    return [value for values in nested for value in values if isinstance(value, Value) and value.constant is None]


class _Inside:
    """A part's graph, with its own counterparts of the values and sizes that it gets from the outer graph."""

    def __init__(self, outer: FoldingBuilder) -> None:
        self.outer, self.g = outer, FoldingBuilder(outer.findings)
        self.g.module, self.g.source = outer.module, outer.source
        self.inputs: list[Value] = []
        self._sizes: dict[Dim, Dim] = {}

    def add_input(self, given: Value, loose: Collection[int] = ()) -> Value:
        """Adds an input like `given`. The sizes of the `loose` axes may differ from those of `given`."""
        g = self.g
        value = g.input(given.dtype, given.hints, given.dynamic or bool(loose))
        g.steps[value] = Step("input", {}, [], [value], lambda _: [self.outer.computed(given)])
        shape = given.shape
        for axis, size in enumerate(shape):
            if axis in loose:
                shape[axis] = g.sizes.measure(value, axis)
            elif isinstance(size, Size):
                shape[axis] = self._sizes.setdefault(size, g.sizes.measure(value, axis))
        value.learn(shape)
        self.inputs.append(value)
        return value

    def capture(self, given: Any) -> Any:
        if isinstance(given, tuple):
            return tuple(map(self.capture, given))
        if not isinstance(given, Value):
            return given
        value = self.add_input(given) if given.constant is None else self.g.constant(given.constant)
        if given in self.outer.quantized_ranges:
            self.g.quantized_ranges[value] = self.outer.quantized_ranges[given]
        if given in self.outer.elements:
            items = list(self.outer.elements[given].flat)
            for i, size in enumerate(items):
                if isinstance(size, Size):
                    scalar = value.to(torch.int64).flatten().slice(0, i, 1).reshape()
                    inner = self.g.sizes.unknown(scalar, size.example, self.outer.sizes.is_nonnegative(size))
                    items[i] = self._sizes.setdefault(size, inner)
            self.g.elements[value] = as_elements(items, value.hints)
        return value

    def outside(self, size: Dim) -> Dim | None:
        """Returns the same size in the outer graph, or None if that graph does not have it."""
        return size if isinstance(size, int) else next((key for key, item in self._sizes.items() if item is size), None)

    def finish(self, outputs: Sequence[Any], is_reached: bool) -> Part:
        if not all(isinstance(value, Value) for value in outputs):
            raise UnsupportedError("Dragonet passes only tensors out of a branch or a loop, not sequences")
        return Part(self.g, self.inputs, outputs, is_reached)


def branch(
    g: FoldingBuilder,
    condition: Value,
    operands: Sequence[Any],
    translate: Callable[[FoldingBuilder, bool, list[Any]], list[Any]],
) -> list[Value]:
    holds = bool(g.computed(condition))
    insides = [_Inside(g), _Inside(g)]
    yes, no = (
        inside.finish(translate(inside.g, side, [inside.capture(item) for item in operands]), side == holds)
        for inside, side in zip(insides, (True, False), strict=True)
    )
    results = []
    for a, b in zip(yes.outputs, no.outputs, strict=True):
        if (a.dtype, a.rank) != (b.dtype, b.rank):
            raise UnsupportedError("its branches return tensors of different ranks or dtypes")
        pairs = [
            (insides[0].outside(one), insides[1].outside(other)) for one, other in zip(a.shape, b.shape, strict=True)
        ]
        results.append((a.dtype, (a if holds else b).hints, [one if one == other else None for one, other in pairs]))

    def run(inputs: Tensors) -> Tensors:
        return (yes if inputs[0] else no).run(inputs[1:])

    return g.emit_control("if", [condition, *_passed(operands)], [yes, no], results, run)


def loop(
    g: FoldingBuilder,
    carried: Sequence[Value],
    fixed: Sequence[Any],
    translate: Callable[[FoldingBuilder, list[Value], list[Any]], list[Any]],
) -> list[Value]:
    """Emits a loop that replaces the carried values by the body's results while the first of them, a bool, is true."""
    loose: list[set[int]] = [set() for _ in carried]
    parts_before, is_reached = len(g.findings.parts), bool(g.computed(carried[0]))

    def enter() -> tuple[_Inside, list[Value], list[Any]]:
        inside = _Inside(g)
        state = [inside.add_input(value, axes) for value, axes in zip(carried, loose, strict=True)]
        return inside, state, [inside.capture(item) for item in fixed]

    # An axis whose size changes must be dynamic from the first iteration on, which may make other axes dynamic too.
    while True:
        inside, state, captured = enter()
        body = inside.finish(translate(inside.g, state, captured), is_reached)
        count = sum(map(len, loose))
        for before, after, axes in zip(state, body.outputs, loose, strict=True):
            if (before.dtype, before.rank) != (after.dtype, after.rank):
                raise UnsupportedError("a loop-carried value changes its rank or its dtype")
            axes.update(axis for axis in range(before.rank) if before.shape[axis] != after.shape[axis])
        if count == sum(map(len, loose)):
            break
        del g.findings.parts[parts_before:]
    inside, state, _ = enter()
    condition = inside.finish(state[:1], True)

    def run(inputs: Tensors) -> Tensors:
        values = inputs[: len(carried)]
        while values[0]:
            g.findings.iterations += 1
            if g.findings.iterations > _MOST_EXAMPLE_ITERATIONS:
                raise Error(
                    f"it has not ended after {_MOST_EXAMPLE_ITERATIONS} iterations in all; give a shorter example"
                )
            values = body.run([*values, *inputs[len(carried) :]])
        return values

    inputs = [*carried, *_passed(fixed)]
    examples = run(g.all_computed(inputs))
    results = [
        (value.dtype, example.shape, [None if axis in axes else size for axis, size in enumerate(value.shape)])
        for value, example, axes in zip(carried, examples, loose, strict=True)
    ]
    values = g.emit_control("while", inputs, [condition, body], results, run)
    g.examples.update(zip(values, examples, strict=True))
    return values


def try_out(g: FoldingBuilder, operands: Sequence[Any], translate: Callable[[FoldingBuilder, list[Any]], Any]) -> Any:
    """Translates into a graph that is then discarded, to learn the types of the results."""
    inside, parts_before = _Inside(g), len(g.findings.parts)
    results = translate(inside.g, [inside.capture(item) for item in operands])
    del g.findings.parts[parts_before:]
    return results
