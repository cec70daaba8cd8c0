"""Exported methods as the compiler's model: their graphs, the parts of their branches and loops, and shared state."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import Node
from torch.utils import _pytree as pytree

from ... import _core
from ..._core import Error
from . import boundary
from .builder import Builder, Size, UnsupportedError, Value, dense, stored_type
from .detectors import photo_metadata
from .examples import EndlessLoopError, GraphSession, depends_on_data, graph_inputs, is_needed_to_convert, run_graph
from .export import STATE_WRITES, ExportedMethod, stored_tensor
from .faithfulness import expect_faithful
from .guards import add_guards
from .padded_rows import plan_padding
from .small_sizes import exclude_untraced_sizes
from .snapshot import identity
from .symbols import example_number
from .walker import Walker


@dataclasses.dataclass(frozen=True)
class Job:
    for_cpu: bool
    for_accelerators: bool
    check: bool
    kernel_libraries: Sequence[str]
    packaged: Sequence[str] = ()  # The custom operators that need no kernel, as an op package computes them.


def _as_value(g: Builder, result: Any) -> Value:
    if isinstance(result, Value):
        return result
    return result.value if isinstance(result, Size) else g.constant(boundary.as_tensor(result))


class ModelBuilder:
    def __init__(self, methods: Sequence[ExportedMethod], job: Job) -> None:
        self.model = _core.Model()
        self.modules: set[str] = set()
        self.cautions: dict[str, None] = {}
        self.problems: dict[str, None] = {}
        self.kernel_libraries = job.kernel_libraries
        self.packaged = () if job.for_cpu else job.packaged
        self.signatures: list[dict[str, Any]] = [{} for _ in methods]
        self._job = job
        self._states: dict[object, int] = {}
        # Of the graph in hand.
        self._name = ""
        self._audience = "all"
        for method in methods:
            for version in (method, *method.listed):
                self._find_states(version)
        for index, method in enumerate(methods):
            self._add_method(index, method)
        if job.check and not self.problems:
            versions = {id(own.program): own for method in methods for own in (*method.listed, method)}
            expect_faithful(list(versions.values()))

    def _find_states(self, method: ExportedMethod) -> None:
        """Methods share a state if their modules share the tensor."""
        for name, tensor in method.written.items():
            if identity(tensor) not in self._states:
                self._states[identity(tensor)] = len(self._states)
                self.model.add_state(name, dense(tensor))
        for spec in method.program.graph_signature.output_specs:
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                caution = (
                    f"{method.name} changes its input '{spec.target}' in place, but a program leaves its inputs "
                    "as they are. If you need the new value, return it or keep it in a buffer."
                )
                self.cautions[caution] = None

    def _add_method(self, index: int, method: ExportedMethod) -> None:
        program = method.program
        self.cautions.update(dict.fromkeys(method.cautions))
        varies = any(boundary.extents(program, node.meta.get("val")) for node in boundary.user_inputs(program))
        listed: dict[object, ExportedMethod] = {}
        for version in method.listed or ([method] if method.example else []):
            assert version.example is not None
            inputs = boundary.flat_inputs(version.program, version.name, version.example)
            listed.setdefault(tuple(getattr(value, "shape", None) for value in inputs), version)
        if not varies and len(listed) <= 1:
            self.signatures[index] = self._add_fixed_graphs(index, method)
        elif not varies:
            signatures = [self._add_fixed_graphs(index, version, listed=True) for version in listed.values()]
            self.signatures[index] = {} if self.problems else boundary.merged(signatures)
        else:
            # The general graph also gives the signature, so it is converted even if no target takes it.
            signatures = [self._add_graph(index, method, "cpu")]
            if self._job.for_accelerators and not listed:
                raise Error(f"{method.name} has dynamic shapes and no example; list those for the NPU in `shapes`")
            for version in listed.values() if self._job.for_accelerators else []:
                signatures.append(self._add_graph(index, version, "accelerators", listed=True))
            self.signatures[index] = {} if self.problems else boundary.merged(signatures)

    def _add_fixed_graphs(self, index: int, method: ExportedMethod, listed: bool = False) -> dict[str, Any]:
        """One graph serves every target, unless accelerators need rows padded, which would only slow the CPU."""
        if not self._job.for_accelerators or not plan_padding(method.program.graph):
            return self._add_graph(index, method, "all", listed)
        if self._job.for_cpu:
            self._add_graph(index, method, "cpu", listed)
        return self._add_graph(index, method, "accelerators", listed)

    def _add_inputs(self, walker: Walker, method: ExportedMethod, given: Sequence[Any] | None) -> list[Value]:
        inputs = []
        for i, node in enumerate(boundary.user_inputs(method.program)):
            traced = node.meta.get("val")
            if not boundary.is_variable(traced):
                walker.add_constant(node, traced)
            elif isinstance(traced, torch.Tensor):
                hints = given[i].shape if given else [example_number(size) for size in traced.shape]
                dynamic = self._audience == "cpu" and bool(boundary.extents(method.program, traced))
                try:
                    inputs.append(walker.add_input(node, traced.dtype, hints, dynamic))
                except UnsupportedError as error:
                    raise Error(f"the input '{node.name}' cannot be compiled: {error}") from None
            else:
                inputs.append(walker.add_input(node, boundary.number_dtype(traced), [], False))
        return inputs

    def _add_stored(self, walker: Walker, method: ExportedMethod) -> list[int]:
        """Returns the states that the graph reads."""
        program = method.program
        read: dict[int, Value] = {}
        for node, spec in zip(
            program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True
        ):
            if spec.kind == InputKind.USER_INPUT:
                continue
            stored = stored_tensor(program, spec)
            state = self._states.get(identity(stored)) if isinstance(stored, torch.Tensor) else None
            if state is None:
                walker.add_constant(node, stored)
            elif state in read:
                walker.values[node] = read[state]
            else:
                read[state] = walker.add_input(node, stored.dtype, stored.shape, False)
        return list(read)

    def _add_graph(self, index: int, method: ExportedMethod, audience: str, listed: bool = False) -> dict[str, Any]:
        """Returns the signature."""
        program, call = method.program, method.example
        self._name, self._audience = method.name, audience
        given = boundary.flat_inputs(program, method.name, call) if call else None
        examples: dict[Node, Any] = {}
        if given is not None and depends_on_data(program.graph_module):
            with contextlib.suppress(EndlessLoopError):
                examples = run_graph(program.graph_module, graph_inputs(program, given), keeps=is_needed_to_convert)[1]
        walker = Walker(self, program.graph_module, examples)
        if audience == "accelerators":
            walker.padding = plan_padding(program.graph)
        inputs = self._add_inputs(walker, method, given)
        states_read = self._add_stored(walker, method)
        variables = [node for node in boundary.user_inputs(program) if boundary.is_variable(node.meta.get("val"))]
        add_guards(
            walker.g, method.original, boundary.input_nesting(program), [walker.values[node] for node in variables]
        )
        results = walker.run()
        if self.problems:
            return {}

        traced = [getattr(node, "meta", {}).get("val") for node in program.graph.output_node().args[0]]
        kept = [boundary.is_variable(value) for value in boundary.user_outputs(program, traced)]
        outputs = [
            _as_value(walker.g, result)
            for result, keep in zip(boundary.user_outputs(program, results), kept, strict=True)
            if keep
        ]
        written = method.written
        writes = {
            self._states[identity(written[str(spec.target)])]: result.to(written[str(spec.target)].dtype)
            for spec, result in zip(program.graph_signature.output_specs, results, strict=True)
            if spec.kind in STATE_WRITES
        }
        facts = {"signature": index, "listed": listed, "states_read": states_read, "states_written": list(writes)}
        inputs_given = zip(boundary.user_inputs(program), given or [], strict=False)
        example = [value for node, value in inputs_given if node in variables]
        expected, expected_states = [], []
        if call is None:
            facts["unchecked"] = "the model came without example inputs"
        elif self._job.check:
            # Only the decomposed graph draws its random numbers in operators that have fixed draws.
            session = GraphSession([method], as_compiled=method.is_random)
            try:
                expected = [value for value, keep in zip(session.call(method, call), kept, strict=True) if keep]
                values = {self._states[identity(state)]: session.value_of(state) for state in written.values()}
                expected_states = [values[state] for state in writes]
            except EndlessLoopError as error:
                facts["unchecked"] = str(error)
        self._hand_over(walker, [*outputs, *writes.values()], facts, example, expected, expected_states)
        return self._signature(method, inputs, outputs)

    def _signature(self, method: ExportedMethod, inputs: Sequence[Value], outputs: Sequence[Value]) -> dict[str, Any]:
        program = method.program
        nesting = {"inputs": boundary.input_nesting(program), "outputs": boundary.output_nesting(program)}
        traced = filter(boundary.is_variable, (node.meta.get("val") for node in boundary.user_inputs(program)))
        named_inputs = zip(boundary.leaf_names(nesting["inputs"], ""), inputs, traced, strict=True)
        output_names = boundary.leaf_names(nesting["outputs"], "" if "keys" in nesting["outputs"] else "output")
        ports = [
            boundary.port(
                name, value, boundary.extents(program, fake, method.has_exact_bounds) if value.dynamic else []
            )
            for name, value, fake in named_inputs
        ]
        cautions = exclude_untraced_sizes(method, [extent for port in ports for extent in port["extents"]])
        self.cautions.update(dict.fromkeys(cautions))
        return {
            "name": method.name,
            "inputs": ports,
            "outputs": [boundary.port(name, value) for name, value in zip(output_names, outputs, strict=True)],
            "structure": nesting,
        }

    def _hand_over(
        self,
        walker: Walker,
        outputs: Sequence[Value],
        facts: dict[str, Any],
        example: Sequence[Any],
        expected: Sequence[Any],
        expected_states: Sequence[Any] = (),
    ) -> None:
        if self._audience == "cpu" and not self._job.for_cpu:
            return
        tensors = [[boundary.as_tensor(value) for value in values] for values in (example, expected, expected_states)]
        for scales in walker.g.given_scales:
            self.model.add_given_scales(scales)
        indices = [value.index for value in outputs]
        self.model.add_method(walker.g.graph, indices, {**facts, "audience": self._audience}, *tensors)

    def convert_control(self, walker: Walker, loops: bool, args: Sequence[Any]) -> list[Value]:
        g = walker.g
        if loops:
            parts, changing, fixed = args[:2], list(args[2]), list(args[3])
            condition = []
        else:
            parts, changing, fixed = args[1:3], [], list(args[3])
            condition = [_as_value(g, args[0])]
        operands = [*changing, *fixed]
        # Weights stay constants inside the parts, where the backends can pack them.
        passed = [
            i < len(changing) or isinstance(operand, Size) or (isinstance(operand, Value) and operand.constant is None)
            for i, operand in enumerate(operands)
        ]
        examples = [getattr(operand, "example", operand) for operand in operands]
        (first, _), (second, results) = (self._add_part(walker, part, operands, passed, examples) for part in parts)
        if self.problems:
            raise UnsupportedError("it holds an operator that cannot be compiled")
        inputs = [_as_value(g, operand) for operand, keep in zip(operands, passed, strict=True) if keep]
        traced = pytree.tree_leaves(g.result)
        real = pytree.tree_leaves(g.example) if g.example is not None else [None] * len(results)
        types = [
            stored_type(result.dtype, getattr(example, "shape", result.hints))
            for result, example in zip(results, real, strict=True)
        ]
        values = g.emit_all("while" if loops else "if", *condition, *inputs, first=first, second=second, results=types)
        for value, fake in zip(values, traced, strict=True):
            value.dynamic = any(not isinstance(size, int) for size in getattr(fake, "shape", []))
            g.graph.set_dynamic(value.index, value.dynamic)
        return values

    def _add_part(
        self,
        caller: Walker,
        module: torch.fx.GraphModule,
        operands: Sequence[Any],
        passed: Sequence[bool],
        examples: Sequence[Any],
    ) -> tuple[int, list[Value]]:
        """Converts a branch or a part of a loop as an internal method, which is checked on its own."""
        expected: Any = None
        real: dict[Node, Any] = {}
        if all(example is not None for example in examples):
            # A branch need not work on inputs that do not take it.
            with contextlib.suppress(Error):
                expected, real = run_graph(module, examples, keep_all=True)
        walker = Walker(self, module, real)
        walker.g.module, walker.g.source = caller.g.module, caller.g.source
        inputs = []
        for node, operand, is_input in zip(module.graph.find_nodes(op="placeholder"), operands, passed, strict=True):
            if is_input:
                value = _as_value(caller.g, operand)
                inputs.append(walker.add_input(node, value.dtype, value.hints, value.dynamic))
            else:
                walker.add_constant(node, operand.constant if isinstance(operand, Value) else operand)
        results = walker.run()
        if self.problems:
            return 0, []
        outputs = [_as_value(walker.g, result) for result in results]
        index = len(self.signatures)
        self.signatures.append(
            {
                "name": f"{self._name}.part{index}",
                "inputs": [boundary.port(f"operand {i}", value) for i, value in enumerate(inputs)],
                "outputs": [boundary.port(f"result {i}", value) for i, value in enumerate(outputs)],
                "internal": True,
            }
        )
        if expected is None:
            self._hand_over(
                walker, outputs, {"signature": index, "unchecked": "the example inputs do not reach it"}, [], []
            )
        else:
            example = [value for value, keep in zip(examples, passed, strict=True) if keep]
            self._hand_over(walker, outputs, {"signature": index}, example, pytree.tree_leaves(expected))
        return index, outputs


def build_model(methods: Sequence[ExportedMethod], job: Job, metadata: dict[str, Any]) -> ModelBuilder:
    try:
        built = ModelBuilder(methods, job)
    except UnsupportedError as error:
        raise Error(f"the model cannot be compiled: {error}") from None
    if built.problems:
        raise Error(
            "these operators cannot be compiled:\n  " + "\n  ".join(built.problems) + "\n"
            "Write them with other operators, move them out of the model, or make them custom operators."
        )
    built.model.describe(built.signatures, {**photo_metadata(methods[0].module), **metadata})
    return built
