"""Assembles exported methods into the compiler's model: their graphs, their signatures and their shared state."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import Node

from ... import _core
from ..._core import Error
from . import boundary
from .builder import UnsupportedError, Value, dense
from .contents import identity
from .control_flow import Part, as_value, convert_control_flow
from .detectors import photo_metadata
from .examples import EndlessLoopError, GraphSession, depends_on_data, graph_inputs, is_needed_to_convert, run_graph
from .export import STATE_WRITES, ExportedMethod, stored_tensor
from .faithfulness import expect_faithful
from .guards import add_guards
from .padded_rows import plan_padding
from .small_sizes import exclude_untraced_sizes
from .symbols import example_number
from .walker import Walker


@dataclasses.dataclass(frozen=True)
class Job:
    """What to build the model for."""

    for_cpu: bool
    for_accelerators: bool
    check: bool
    kernel_libraries: Sequence[str]
    packaged: Sequence[str] = ()  # Custom operators that need no CPU kernel, because an op package computes them.
    # Applies to every graph; see graph/recipe.h.
    recipe: dict[str, Any] = dataclasses.field(default_factory=dict)


class ModelBuilder:
    """Converts each method to one or more graphs, and adds them to `model`.

    Each graph has an audience, the targets that compile it: "cpu", "accelerators" or "all".
    """

    def __init__(self, methods: Sequence[ExportedMethod], job: Job) -> None:
        self.model = _core.Model()
        self.modules: set[str] = set()
        self.warnings: dict[str, None] = {}
        self.problems: dict[str, None] = {}
        self.kernel_libraries = job.kernel_libraries
        self.packaged = () if job.for_cpu else job.packaged
        self.signatures: list[dict[str, Any]] = [{} for _ in methods]
        self._job = job
        self._states: dict[object, int] = {}
        # These describe the graph that is being converted.
        self._name = ""
        self._audience = "all"
        for method in methods:
            for version in (method, *method.listed):
                self._find_states(version)
        for index, method in enumerate(methods):
            self._add_method(index, method)
        if job.check and not self.problems:
            versions = {id(item.program): item for method in methods for item in (*method.listed, method)}
            expect_faithful(list(versions.values()))

    def _find_states(self, method: ExportedMethod) -> None:
        """Adds the states that a method writes. Methods share a state if their modules share the tensor."""
        for name, tensor in method.written.items():
            if identity(tensor) not in self._states:
                self._states[identity(tensor)] = len(self._states)
                self.model.add_state(name, dense(tensor))
        for spec in method.program.graph_signature.output_specs:
            if spec.kind == OutputKind.USER_INPUT_MUTATION:
                warning = (
                    f"{method.name} changes its input '{spec.target}' in place, but a compiled program never changes "
                    "its inputs. If you need the new value, return it or keep it in a buffer."
                )
                self.warnings[warning] = None

    def _add_method(self, index: int, method: ExportedMethod) -> None:
        program = method.program
        self.warnings.update(dict.fromkeys(method.warnings))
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
            # The dynamic graph also provides the signature, so it is converted even if no target compiles it.
            signatures = [self._add_graph(index, method, "cpu")]
            if self._job.for_accelerators and not listed:
                raise Error(
                    f"{method.name} has dynamic shapes and no example inputs; list the inputs that the NPU is to take "
                    "in `shapes`"
                )
            for version in listed.values() if self._job.for_accelerators else []:
                signatures.append(self._add_graph(index, version, "accelerators", listed=True))
            self.signatures[index] = {} if self.problems else boundary.merged(signatures)

    def _add_fixed_graphs(self, index: int, method: ExportedMethod, listed: bool = False) -> dict[str, Any]:
        """Adds one graph for all targets, unless accelerators need padded rows, which would only slow the CPU down."""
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
        """Binds the parameters, buffers and constants. Returns the numbers of the states that the graph reads."""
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
        """Converts one graph, adds it to the model with its expected results, and returns its signature."""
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
            as_value(walker.g, result)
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
            # Only the decomposed graph draws its random numbers with the operators that draws.py reproduces.
            session = GraphSession([method], as_compiled=method.is_random)
            try:
                expected = [value for value, keep in zip(session.call(method, call), kept, strict=True) if keep]
                values = {self._states[identity(state)]: session.value_of(state) for state in written.values()}
                expected_states = [values[state] for state in writes]
            except EndlessLoopError as error:
                facts["unchecked"] = str(error)
        self._add_to_model(walker, [*outputs, *writes.values()], facts, example, expected, expected_states)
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
        warnings = exclude_untraced_sizes(method, [extent for port in ports for extent in port["extents"]])
        self.warnings.update(dict.fromkeys(warnings))
        return {
            "name": method.name,
            "inputs": ports,
            "outputs": [boundary.port(name, value) for name, value in zip(output_names, outputs, strict=True)],
            "structure": nesting,
        }

    def _add_to_model(
        self,
        walker: Walker,
        outputs: Sequence[Value],
        facts: dict[str, Any],
        example: Sequence[Any],
        expected: Sequence[Any],
        expected_states: Sequence[Any] = (),
    ) -> None:
        """Adds a converted graph to the C++ model, unless no target needs it."""
        if self._audience == "cpu" and not self._job.for_cpu:
            return
        tensors = [[boundary.as_tensor(value) for value in values] for values in (example, expected, expected_states)]
        for scales in walker.g.given_scales:
            self.model.add_given_scales(scales)
        indices = [value.index for value in outputs]
        facts = {"recipe": self._job.recipe, **facts, "audience": self._audience}
        self.model.add_method(walker.g.graph, indices, facts, *tensors)

    def convert_control(self, walker: Walker, loops: bool, args: Sequence[Any]) -> list[Value]:
        return convert_control_flow(walker, loops, args, self._add_part)

    def _add_part(self, part: Part) -> int:
        """Adds a part as an internal method, which is checked separately. Returns the index of its signature."""
        index = len(self.signatures)
        self.signatures.append(boundary.part_signature(f"{self._name}.part{index}", part.inputs, part.outputs))
        facts: dict[str, Any] = {"signature": index}
        if part.expected is None:
            facts["unchecked"] = "the example inputs do not reach it"
        self._add_to_model(part.walker, part.outputs, facts, part.example, part.expected or [])
        return index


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
