"""Assembles an ONNX file for the compiler: a dynamic graph for the CPU, and one for each shape on an accelerator."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from ... import _core
from ..._core import Error
from ...cautions import MOST_LISTED
from ..torch import boundary
from ..torch.builder import UnsupportedError, Value
from ..torch.calibration import NamedCall, StoredCalls, expect_finite, store_calls
from ..torch.export import expect_shapes_list
from .builder import Findings, FoldingBuilder, Part
from .checking import expectation
from .inputs import Inputs
from .reading import OnnxFile, opsets_of
from .steps import Tensors
from .translation import Extents, Translation, translate
from .walker import Walker

_MADE_UP_ADVICE = "\nThe example inputs are made up; if the model needs real ones, pass them."


def expect_supported(file: OnnxFile) -> None:
    lines = []
    for op, modules in Walker(opsets_of(file.model.opset_import)).unsupported(file.model.graph).items():
        others = len(modules) - MOST_LISTED
        lines.append(f"{op}, in {', '.join(modules[:MOST_LISTED])}" + f" and {others} more" * (others > 0))
    if lines:
        raise Error(
            f"these operators of {file.path} cannot be compiled:\n  " + "\n  ".join(lines) + "\n"
            "Export the model without them, or cut them off with onnx.utils.extract_model."
        )


class OnnxModel:
    """A file with the example inputs and the shapes that it is compiled for."""

    def __init__(self, file: OnnxFile, args: Any, kwargs: Any, dynamic_shapes: Any = None, shapes: Any = None) -> None:
        self.file = file
        expect_supported(file)
        self.inputs = inputs = Inputs(file)
        expect_shapes_list(shapes)
        self.listed = [self._call("an entry of shapes", call) for call in shapes or []]
        self.is_made_up = args is None and kwargs is None and not self.listed
        if self.is_made_up:
            inputs.expect_fixed("Pass them, as in dragonet.compile(path, (x,)); the axes stay free on the CPU.")
            self.example = inputs.made_up()
        else:
            self.example = (
                self.listed[0] if args is None and kwargs is None else self._call("the example", args, kwargs)
            )
        self.extents = inputs.extents([self.example, *self.listed], dynamic_shapes)

    def _call(self, role: str, args: Any, kwargs: Any = None) -> Tensors:
        try:
            return self.inputs.tensors(args, kwargs)
        except Error as error:
            raise Error(f"in {role}, {error}") from None

    def translate(
        self, call: Tensors, extents: Extents | None = None, first_part: int = 1, for_accelerator: bool = False
    ) -> Translation:
        findings = Findings(first_part, not self.is_made_up, for_accelerator)
        try:
            return translate(self.file, call, extents or [[]] * len(call), findings)
        except (Error, UnsupportedError) as error:
            advice = _MADE_UP_ADVICE * self.is_made_up
            raise Error(f"cannot compile {self.file.path}: {error}{advice}") from error

    def store_calibration(
        self, calibration: Any, files: contextlib.ExitStack, advance: Callable[[float], None]
    ) -> StoredCalls:
        def tensors_of(item: Any) -> Tensors:
            tensors = self.inputs.tensors(*item.call) if isinstance(item, NamedCall) else self.inputs.tensors(item)
            for name, tensor, example in zip(self.inputs.names, tensors, self.example, strict=True):
                expect_finite(name, tensor, example)
            return tensors

        if isinstance(calibration, Mapping):
            if list(calibration) != ["forward"]:
                raise Error("calibration must be a list of calls, each a tuple of the inputs or a dict of them by name")
            calibration = calibration["forward"]
        return store_calls(calibration, "forward", tensors_of, files, advance)


class ModelBuilder:
    def __init__(self, source: OnnxModel, for_cpu: bool, for_accelerators: bool, check: bool) -> None:
        self.model = _core.Model()
        self.modules: set[str] = set()
        self.warnings: dict[str, None] = {}
        self._source, self._should_check = source, check
        self._for_cpu, self._for_accelerators = for_cpu, for_accelerators
        self._signatures: list[dict[str, Any]] = [{}]

    def build(self, metadata: dict[str, Any]) -> None:
        source = self._source
        listed = {tuple(tensor.shape for tensor in call): call for call in source.listed or [source.example]}
        signatures = []
        is_general = self._for_cpu and any(source.extents)
        if is_general:
            signatures.append(self._add_graph(source.example, source.extents, "cpu", False))
        if self._for_accelerators or not is_general:
            audience, is_listed = "accelerators" if is_general else "all", is_general or len(listed) > 1
            for call in listed.values():
                signatures.append(self._add_graph(call, None, audience, is_listed))
        self._signatures[0] = boundary.merged(signatures)
        self.model.describe(self._signatures, metadata)

    def _add_graph(self, call: Tensors, extents: Extents | None, audience: str, listed: bool) -> dict[str, Any]:
        source = self._source
        translation = source.translate(
            call, extents, len(self._signatures), self._for_accelerators and audience != "cpu"
        )
        recipe: dict[str, Any] = {"spells_out_functions": True}
        expected: Tensors = []
        if self._should_check:
            try:
                found = expectation(source.file, translation, call)
            except Error as error:
                # An integer input of 1 may be out of range as an index, so zeros are tried next.
                zeros = source.inputs.made_up(integer=0) if source.is_made_up else call
                if all(map(torch.equal, zeros, call)):
                    advice = _MADE_UP_ADVICE * source.is_made_up
                    raise Error(f"cannot compile {source.file.path}: {error}{advice}") from None
                return self._add_graph(zeros, extents, audience, listed)
            expected = found.results
            recipe |= {"checked_against": found.reference, "most_decibels": found.most_decibels}
            self.warnings.update({found.warning: None} if found.warning else {})
        facts = {"audience": audience, "recipe": recipe}
        findings = translation.g.findings
        self.modules |= findings.modules
        self.warnings |= findings.warnings
        for part in findings.parts:
            self._add_part(part, facts)
        self._add_to_model(
            translation.g, translation.outputs, {**facts, "signature": 0, "listed": listed}, call, expected
        )
        names = [output.name for output in source.file.model.graph.output]
        outputs = {"kind": "tuple", "keys": names, "items": [{"kind": "tensor"}] * len(names)}
        ports = zip(source.inputs.names, translation.inputs, extents or [[]] * len(call), strict=True)
        return {
            "name": "forward",
            "inputs": [boundary.port(name, value, list(varying)) for name, value, varying in ports],
            "outputs": [boundary.port(*pair) for pair in zip(names, translation.outputs, strict=True)],
            "structure": {
                "reference": recipe.get("checked_against", "ONNX Runtime"),
                "inputs": source.inputs.nesting,
                "outputs": outputs if len(names) > 1 else {"kind": "tensor"},
            },
        }

    def _add_part(self, part: Part, facts: dict[str, Any]) -> None:
        """The reference checks the whole model. A part's expected results only help to locate a backend's fault."""
        index = len(self._signatures)
        self._signatures.append(boundary.part_signature(f"forward.part{index}", part.inputs, part.outputs))
        facts = {**facts, "signature": index}
        if part.is_reached and self._should_check:
            example, expected = (part.g.all_computed(side) for side in (part.inputs, part.outputs))
            self._add_to_model(part.g, part.outputs, facts, example, expected)
        else:
            self._add_to_model(
                part.g, part.outputs, {**facts, "unchecked": "the example inputs do not reach it"}, [], []
            )

    def _add_to_model(
        self, g: FoldingBuilder, outputs: Sequence[Value], facts: dict[str, Any], example: Tensors, expected: Tensors
    ) -> None:
        for scales in g.given_scales:
            self.model.add_given_scales(scales)
        self.model.add_method(g.graph, [value.index for value in outputs], facts, example, expected, [])
