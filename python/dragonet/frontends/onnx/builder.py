"""A builder that works out what torch.export would have provided: constants, formulas for sizes, and example values."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ..torch.builder import Builder, Dim, Size, UnsupportedError, Value, dtype_name, hint
from .elements import MOST_ELEMENTS, Elements, as_elements, follow
from .shapes import ELEMENTWISE, shape_of
from .sizes import Sizes
from .steps import Step, Tensors, compute, evaluate, sizes_in

# A filled tensor with more elements than this is cheaper to compute than to store.
_MOST_FILLED = 1 << 22
_ON_IMAGES = {"conv", "conv_transpose", "max_pool", "avg_pool", "resize"}


@dataclasses.dataclass(frozen=True)
class Part:
    """A branch, or a loop's condition or body, which becomes an internal method."""

    g: "FoldingBuilder"
    inputs: Sequence[Value]
    outputs: Sequence[Value]
    is_reached: bool  # Whether the example inputs run this part.

    def run(self, inputs: Tensors) -> Tensors:
        return compute(self.outputs, self.g.steps, dict(zip(self.inputs, inputs, strict=True)))


@dataclasses.dataclass
class Findings:
    """What the graphs of one translation share."""

    first_part: int = 1  # The index of the first part among the program's methods.
    has_real_example: bool = True
    for_accelerator: bool = False
    iterations: int = 0  # How many iterations the example's loops have run in all.
    parts: list[Part] = dataclasses.field(default_factory=list)
    modules: set[str] = dataclasses.field(default_factory=set)
    warnings: dict[str, None] = dataclasses.field(default_factory=dict)
    # The random numbers of each node, by the name of its result.
    draws: dict[str, Callable[[], torch.Tensor]] = dataclasses.field(default_factory=dict)


def _hashable(item: Any) -> Any:
    return tuple(map(_hashable, item)) if isinstance(item, list | tuple) else item


class FoldingBuilder(Builder):
    """Folds constants, reuses identical nodes, and records each node so that its example value can be computed."""

    def __init__(self, findings: Findings) -> None:
        super().__init__()
        self.findings = findings
        self.sizes = Sizes()
        self.steps: dict[Value, Step] = {}
        self.examples: dict[Value, torch.Tensor] = {}
        self.elements: dict[Value, Elements] = {}  # The sizes that small tensors of shape arithmetic hold.
        # For integers that were or can be computed in floats: those floats.
        self.as_floats: dict[Value, Value] = {}
        # The ranges of quantized values that have fewer bits than their dtype.
        self.quantized_ranges: dict[Value, tuple[int, int]] = {}
        self.asymmetric_scales: dict[Value, torch.Tensor] = {}  # The scales of 8-bit constants that have a zero point.
        self._emitted: dict[object, list[Value]] = {}
        self._images: dict[Value, Value] = {}  # For a 1-D signal: the image of height 1 that it was reshaped from.

    def emit_all(self, op: str, /, *inputs: Value, **attributes: Any) -> list[Value]:
        varying = sizes_in(attributes)
        if not varying and self._folds(op, inputs, attributes):
            tensors = [value.constant for value in inputs if value.constant is not None]
            return [self.constant(result) for result in evaluate(op, attributes, tensors)]
        key = (op, inputs, _hashable(list(attributes.items())))
        if key not in self._emitted or op == "random":
            for size in varying:
                self.examples[size.value] = torch.tensor(size.example)
            results = self._on_images_of_signals(op, inputs, attributes) or self._add(op, inputs, attributes)
            self._emitted[key] = (
                results if varying else [self._followed(op, inputs, attributes, results[0]), *results[1:]]
            )
        return self._emitted[key]

    @staticmethod
    def _folds(op: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> bool:
        filled = math.prod(attributes["shape"]) if op == "expand" else attributes["length"] if op == "iota" else 0
        if op == "random" or filled > _MOST_FILLED:
            return False
        return all(value.constant is not None for value in inputs)

    def _add(self, op: str, inputs: Sequence[Value], attributes: Mapping[str, Any]) -> list[Value]:
        if op == "add":
            inputs = self._broadcast_unlike(*inputs)
        results = super().emit_all(op, *inputs, **attributes)
        self.steps.update(dict.fromkeys(results, Step(op, attributes, inputs, results)))
        if op == "size":
            self.examples[results[0]] = torch.tensor(inputs[0].hints[attributes["axis"]])
        for result in results:
            if result.dynamic:
                self.settle(result, shape_of(self.sizes, op, inputs, attributes))
        return results

    def _broadcast_unlike(self, a: Value, b: Value) -> Sequence[Value]:
        """Makes a possible broadcast explicit.

        A backend treats an add of equal example shapes as a residual connection, which does not broadcast.
        """
        if not (a.dynamic and b.dynamic) or a.hints != b.hints or a.shape == b.shape:
            return a, b
        shape = shape_of(self.sizes, "add", (a, b), {}) or []
        return a.expand(*shape), b.expand(*shape)

    def settle(self, value: Value, shape: Sequence[Dim | None] | None) -> None:
        """Records the formulas for a dynamic value's shape, and measures at run time the axes that have none."""
        known = [None] * value.rank if shape is None else shape
        value.learn(
            [
                self.sizes.adopt(size, nonnegative=True)
                if size is not None and hint(size) == value.hints[axis]
                else self.sizes.measure(value, axis)
                for axis, size in enumerate(known)
            ]
        )

    def _on_images_of_signals(
        self, op: str, inputs: Sequence[Value], attributes: Mapping[str, Any]
    ) -> list[Value] | None:
        """Keeps a 1-D signal as an image of height 1 between two convolutions. Returns None where that does not apply.

        The layout pass cannot see through a reshape with dynamic sizes, and would transpose on either side of each.
        """
        x = inputs[0] if inputs else None
        if op == "reshape" and x is not None and x.dynamic:
            shape = attributes["shape"]
            if x in self._images and shape == self._images[x].shape:
                return [self._images[x]]
            if self.made_by(x, *_ON_IMAGES) and len(shape) == 3 and x.shape == [*shape[:2], 1, shape[2]]:
                return [self._flattened(x)]
        if not any(value in self._images for value in inputs) or any(value.rank > 3 for value in inputs):
            return None
        if op not in ELEMENTWISE and op not in ("slice", "concat", "batch_norm"):
            return None
        moved = {**attributes, "axis": 3} if attributes.get("axis") == 2 else attributes
        result = self._flattened(self.emit(op, *(x.unsqueeze(-2) if x.rank > 1 else x for x in inputs), **moved))
        self.steps[result] = Step(op, attributes, inputs, [result])
        return [result]

    def _flattened(self, image: Value) -> Value:
        (signal,) = self._add("reshape", [image], {"shape": [*image.shape[:2], image.shape[3]]})
        self._images[signal] = image
        return signal

    def _elements_of(self, value: Value) -> Elements | None:
        tensor = value.constant
        if tensor is not None and not tensor.is_floating_point() and tensor.numel() <= MOST_ELEMENTS:
            return as_elements(tensor.flatten().tolist(), tensor.shape)
        return self.elements.get(value)

    def _followed(self, op: str, inputs: Sequence[Value], attributes: Mapping[str, Any], result: Value) -> Value:
        """Tracks the elements of `result` if it is arithmetic on shapes. It may then turn out to be a constant."""
        if math.prod(result.hints) > MOST_ELEMENTS or not any(value in self.elements for value in inputs):
            return result
        operands = [item for item in map(self._elements_of, inputs) if item is not None]
        if len(operands) < len(inputs):
            return result
        found = follow(self.sizes, op, operands, attributes, not inputs[0].dtype.is_floating_point)
        return result if found is None else self.with_elements(result, found)

    def with_elements(self, value: Value, elements: Elements) -> Value:
        if any(isinstance(item, Size) for item in elements.flat):
            self.elements[value] = elements
            return value
        return self.constant(
            torch.tensor(list(elements.flat), dtype=torch.int64).reshape(elements.shape).to(value.dtype)
        )

    def vector(self, sizes: Sequence[Dim]) -> Value:
        """Returns the sizes as an int64 vector."""
        if not any(isinstance(size, Size) for size in sizes):
            return self.constant(torch.tensor(sizes, dtype=torch.int64))
        joined = self.concat([self.tensor(size, torch.int64).reshape(1) for size in sizes], 0)
        return self.with_elements(joined, as_elements(sizes, [len(sizes)]))

    def dims(self, value: Value, nonnegative: bool = False) -> list[Dim]:
        """Returns a tensor's elements as sizes. Those that depend on data are read at run time."""
        if value.constant is not None:
            return list(value.constant.flatten().long().tolist())
        if value in self.elements:
            return list(self.elements[value].flat)
        examples = self.computed(value).flatten().long().tolist()
        flat = value.to(torch.int64).reshape(len(examples))
        scalars = [flat.slice(0, i, 1).reshape() for i in range(len(examples))]
        return [self.sizes.unknown(*pair, nonnegative) for pair in zip(scalars, examples, strict=True)]

    def computed(self, value: Value) -> torch.Tensor:
        """Returns a value's contents for the example inputs."""
        return self.all_computed([value])[0]

    def all_computed(self, values: Sequence[Value]) -> Tensors:
        return compute(values, self.steps, self.examples)

    def pinned(self, value: Value, what: str) -> list[Any]:
        """Returns the elements of a tensor that must be known at compile time.

        If the tensor is not a constant, the example's elements are used, and a run with different ones is refused.
        """
        example = self.computed(value)
        if value.constant is None:
            if not self.findings.has_real_example:
                raise UnsupportedError(f"{what} depends on an input, so the example must be a real one")
            listed = example.flatten().tolist()
            fact = f"{what} of {self.module} was fixed at {listed} when compiling"
            warning = f"As in the example, {fact}. Inputs that lead to a different value are refused."
            self.findings.warnings[warning] = None
            same = value.reshape(*example.shape).apply("eq", self.constant(example))
            self.expect(same, f"{fact}; compile the model with an example like this input")
        return list(example.flatten().tolist())

    def expect(self, holds: Value, message: str) -> None:
        """Makes a run fail unless every element of `holds` is true."""
        if holds.constant is not None:
            if not holds.constant.all():
                raise UnsupportedError(message)
            return
        fails = holds.apply("logical_not").to(torch.int64).flatten().reduce("sum", 0)
        fails.apply("eq", 0).apply("assert", message=message)

    def require(self, holds: Value, message: str) -> None:
        """Like `expect`, but also refuses to compile if the condition is false for the example."""
        if not self.computed(holds).all():
            raise UnsupportedError(message)
        self.expect(holds, message)

    def made_by(self, value: Value, *ops: str) -> Step | None:
        step = self.steps.get(value)
        return step if step is not None and step.op in ops else None

    def emit_control(
        self,
        op: str,
        inputs: Sequence[Value],
        parts: Sequence[Part],
        results: Sequence[tuple[torch.dtype, Sequence[int], Sequence[Dim | None]]],
        run: Callable[[Tensors], Tensors],
    ) -> list[Value]:
        """Emits an "if" or a "while". A result is given as (dtype, the example's shape, the known general shape)."""
        first = self.findings.first_part + len(self.findings.parts)
        self.findings.parts += parts
        types = [{"dtype": dtype_name(dtype), "shape": list(hints)} for dtype, hints, _ in results]
        values = super().emit_all(op, *inputs, first=first, second=first + 1, results=types)
        self.steps.update(dict.fromkeys(values, Step(op, {}, inputs, values, run)))
        for value, (_, _, shape) in zip(values, results, strict=True):
            value.dynamic = True
            self.graph.set_dynamic(value.index, True)
            self.settle(value, shape)
        return values
