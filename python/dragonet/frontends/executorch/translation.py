"""Translates a method's instructions, which address memory and jump, to nested steps over numbered values."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .flatbuffer import expect
from .kernels import find_form
from .pte_plan import Delegate, JumpUnless, Kernel, Move, Plan, References, Tensor
from .steps import Branch, Call, Loop, Step, expect_shape, expect_within

_STACK = "executorch_prim::et_copy_index"


@dataclasses.dataclass(frozen=True)
class Delegated:
    """A delegate's call. `function` takes its inputs, constants and states, and returns its outputs and new states."""

    function: Callable[..., Sequence[torch.Tensor]]
    input_count: int
    constants: Sequence[torch.Tensor] = ()
    states: Sequence[torch.Tensor] = ()


OpenDelegate = Callable[[Plan, Delegate], Delegated | None]


class Translation:
    def __init__(self, plan: Plan, open_delegate: OpenDelegate) -> None:
        self.plan, self._open_delegate = plan, open_delegate
        self.states: set[int] = set()
        self.problems: dict[str, None] = {}
        self._written: set[int] = set()
        self._last_writers: dict[tuple[int, int], int] = {}
        self._first_at: dict[tuple[int, int], int] = {}
        for index in range(len(plan.values)):
            if address := self._address(index):
                self._first_at.setdefault(address, index)
        jumps = [(at, jump) for at, jump in enumerate(plan.instructions) if isinstance(jump, JumpUnless)]
        self._loop_ends = {jump.target: at for at, jump in jumps if jump.target <= at}
        self._note_written(plan.inputs, [])
        self.steps = self._block(0, len(plan.instructions))
        self._prepare(plan.outputs, self.steps)

    def _address(self, index: int) -> tuple[int, int] | None:
        value = self.plan.values[index]
        # An empty tensor may have the same address as another tensor.
        return value.address if isinstance(value, Tensor) and not value.is_empty else None

    def _add_value(self, content: torch.Tensor) -> int:
        self.plan.values.append(Tensor(content.dtype, content.shape, tuple(range(content.ndim)), content=content))
        return len(self.plan.values) - 1

    def _view(self, source: int, target: int) -> Call:
        given, wanted = self.plan.values[source], self.plan.values[target]
        expect(given.dtype == wanted.dtype, "two tensors of different dtypes share memory")
        return Call(lambda x: [wanted.from_memory(given.in_memory(x).reshape(wanted.stored_shape))], [source], [target])

    def _prepare(self, indices: Sequence[int], steps: list[Step]) -> None:
        """Resolves each tensor that no instruction has written to a constant, a state, or a view of another."""
        for index in indices:
            value, address = self.plan.values[index], self._address(index)
            if index in self._written or not isinstance(value, Tensor) or value.is_empty:
                continue
            if address is None:
                if value.content is None:
                    expect(value.name, "a tensor is read before it is written")
                    self.states.add(index)
                continue
            if address not in self._last_writers:
                self.states.add(self._first_at[address])
            owner = self._first_at[address]
            source = owner if owner in self.states else self._last_writers[address]
            if source != index:
                steps.append(self._view(source, index))

    def _note_written(self, indices: Sequence[int], steps: list[Step]) -> None:
        for index in indices:
            address = self._address(index)
            owner = self._first_at[address] if address else index
            if owner in self.states and owner != index:
                steps.append(self._view(index, owner))
                continue
            self._written.add(index)
            if address:
                self._last_writers[address] = index

    def _leaves(self, indices: Sequence[int]) -> list[int]:
        values = self.plan.values
        lists = [values[index].items if isinstance(values[index], References) else [index] for index in indices]
        return [index for items in lists for index in items if index >= 0]

    def _add_call(self, function: Callable[..., Any], reads: list[int], writes: list[int], steps: list[Step]) -> None:
        wanted = [self.plan.values[index] for index in writes]

        def conformed(*given: Any) -> list[Any]:
            results = function(*given)
            results = results if isinstance(results, list | tuple) else [results]
            return [_conform(*pair) for pair in zip(results, wanted, strict=True)]

        self._prepare(reads, steps)
        steps.append(Call(conformed, reads, writes))
        self._note_written(writes, steps)

    def _add_kernel(self, kernel: Kernel, steps: list[Step]) -> None:
        form = find_form(kernel.name, kernel.overload, len(kernel.arguments))
        if form is None:
            self.problems[
                f"the operator {kernel.name}.{kernel.overload}, which is not registered with this PyTorch"
            ] = None
            self._note_written(self._leaves(kernel.arguments), steps)
            return
        inputs, values = kernel.arguments[: form.inputs], self.plan.values
        writes = self._leaves(kernel.arguments[form.inputs :][: form.results]) + [inputs[i] for i in form.changes]
        dtype = getattr(values[writes[0]], "dtype", None)

        def function(*leaves: Any) -> Any:
            rest = iter(leaves)
            given = [
                [None if item < 0 else next(rest) for item in values[index].items]
                if isinstance(values[index], References)
                else next(rest)
                for index in inputs
            ]
            return form.function(dtype, *given)

        # A scan's first copy fills an uninitialized tensor. A shared state must still count as read, or it would be
        # missed.
        if kernel.name == "aten::copy_" and inputs[0] == writes[0] and not values[inputs[0]].sharing_key:
            self._add_call(lambda source: source, [inputs[1]], writes[:1], steps)
        else:
            self._add_call(function, self._leaves(inputs), writes, steps)

    def _add_delegate(self, delegate: Delegate, steps: list[Step]) -> None:
        opened = self._open_delegate(self.plan, delegate)
        if opened is None:
            self.problems[f"a part for the delegate {delegate.backend}; Dragonet reads XNNPACK's and QNN's"] = None
            self._note_written(delegate.arguments, steps)
            return
        inputs, outputs = delegate.arguments[: opened.input_count], delegate.arguments[opened.input_count :]
        constants, states = ([self._add_value(tensor) for tensor in item] for item in (opened.constants, opened.states))
        self.states.update(states)
        self._add_call(opened.function, inputs + constants + states, outputs + states, steps)

    def _branch(self, at: int, jump: JumpUnless, end: int) -> tuple[Branch, int]:
        """Returns the branch, and the index of the next instruction.

        The first side ends with a jump over the second.
        """
        over = self.plan.instructions[jump.target - 1]
        expect(
            isinstance(over, JumpUnless) and at + 1 < jump.target <= over.target <= end, "a jump has an invalid target"
        )
        assert isinstance(over, JumpUnless)
        before = self._written, self._last_writers
        sides, results = [], []
        for first, last in ((at + 1, jump.target - 1), (jump.target, over.target)):
            self._written, self._last_writers = set(before[0]), dict(before[1])
            sides.append(self._block(first, last))
            results.append({index for step in sides[-1] for index in step.writes} - before[0] - self.states)
        self._written, self._last_writers = before
        # Both sides may also make a view of an operand. That is not a result, and is made again where it is next read.
        moved = {move.target for move in self.plan.instructions[at : over.target] if isinstance(move, Move)}
        return Branch(jump.condition, (sides[0], sides[1]), sorted(results[0] & results[1] & moved)), over.target

    def _loop(self, first: int, jump: int) -> Loop:
        """Translates a loop, which ends by stacking its results, counting, and comparing the count with a size."""
        instructions = self.plan.instructions
        test, last, stacks = instructions[jump - 1], jump - 2, {}
        expect(isinstance(test, Kernel) and test.name == "executorch_prim::eq" and first < last, "a loop is not a scan")
        assert isinstance(test, Kernel)
        while isinstance(stacking := instructions[last - 1], Kernel) and stacking.name == _STACK and last > first:
            stacks[stacking.arguments[0]] = stacking.arguments[1]
            last -= 1
        del self._loop_ends[first]
        body = self._block(first, last)
        # Stacked values that are views, constants or an iteration's own inputs must be read in the body too.
        self._add_call(lambda *items: [], list(stacks.values()), [], body)
        return Loop(test.arguments[0], test.arguments[1], body, stacks)

    def _block(self, at: int, end: int) -> list[Step]:
        steps: list[Step] = []
        while at < end:
            instruction, after = self.plan.instructions[at], at + 1
            nested: Step | None = None
            if at in self._loop_ends:
                after = self._loop_ends[at] + 1
                expect(after <= end, "a jump has an invalid target")
                nested = self._loop(at, after - 1)
            elif isinstance(instruction, JumpUnless):
                self._prepare([instruction.condition], steps)
                nested, after = self._branch(at, instruction, end)
            elif isinstance(instruction, Kernel):
                self._add_kernel(instruction, steps)
            elif isinstance(instruction, Delegate):
                self._add_delegate(instruction, steps)
            elif isinstance(instruction, Move):
                self._add_call(lambda value: value, [instruction.source], [instruction.target], steps)
            if nested is not None:
                steps.append(nested)
                self._note_written(nested.writes, steps)
            at = after
        return steps


def _conform(result: Any, wanted: Any) -> Any:
    if not isinstance(wanted, Tensor) or not isinstance(result, torch.Tensor):
        return result
    # A norm's statistics are empty in ExecuTorch, and nothing reads them.
    if not wanted.is_dynamic and not wanted.is_empty and result.shape != (0,):
        expect_shape(result, wanted.shape)
    elif wanted.is_dynamic and not wanted.is_empty:
        expect_within(result, wanted.shape)
    return result if result.dtype == wanted.dtype else result.to(wanted.dtype)
