"""Computes a file's expected results, with ONNX Runtime or else with the onnx package's own evaluator."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import ModelProto

from ..._core import Error
from ...quiet import quietly
from .reading import OnnxFile, graphs_in, opsets_of
from .steps import Tensors
from .tensors import ELEMENT_TYPES, from_array, to_array

Run = Callable[[Sequence[str], Mapping[str, Any]], Any]
# Roughly the relative change that a different order of additions causes in a layer's result.
_NUDGE = 4e-6


def _with_oldest_versions(model: ModelProto) -> ModelProto:
    """Returns a copy with the lowest opset that keeps each operator's meaning, since more runtimes accept that."""
    copy: ModelProto = model.__deepcopy__()
    opset = opsets_of(model.opset_import).get("", 0)
    ops = {node.op_type for graph in graphs_in(model.graph) for node in graph.node if not node.domain}
    needed = [onnx.defs.get_schema(op, opset).since_version for op in ops if onnx.defs.has(op, opset)]
    for imported in copy.opset_import:
        imported.version = imported.version if imported.domain else max([*needed, min(opset, 21)])
    copy.ir_version = min(copy.ir_version, 10)
    return copy


def _onnx_runtime(model: ModelProto) -> Run:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # ONNX Runtime's fusions approximate, and its integer matmuls may saturate.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    serialized = _with_oldest_versions(model).SerializeToString()
    run: Run = onnxruntime.InferenceSession(serialized, options, ["CPUExecutionProvider"], enable_fallback=False).run
    return run


def _evaluator(model: ModelProto) -> Run:
    from onnx.reference import ReferenceEvaluator

    evaluator: Any = ReferenceEvaluator(model)
    run: Run = evaluator.run
    return run


def _with_draws(model: ModelProto, draws: Mapping[str, torch.Tensor]) -> None:
    """Replaces random nodes by constants, so that the reference gets the fixed numbers of the compiler's trials."""
    for graph in graphs_in(model.graph):
        for node in graph.node:
            if node.output and node.output[0] in draws:
                numbers = onnx.numpy_helper.from_array(to_array(draws[node.output[0]]))
                node.CopyFrom(onnx.helper.make_node("Constant", [], [node.output[0]], value=numbers))


def _with_given(model: ModelProto, given: Mapping[str, torch.Tensor]) -> dict[str, str]:
    """Makes nodes read the `given` tensors instead of the values with those names. Returns those values' new names."""
    renamed = {name: f"{name} as the reference has it" for name in given}
    declare = onnx.helper.make_tensor_value_info
    # Without ranks, ONNX's shape inference treats these values as scalars, and rejects the model.
    model.graph.input.extend(
        declare(name, ELEMENT_TYPES[item.dtype], [None] * item.ndim) for name, item in given.items()
    )
    del model.graph.value_info[:]
    for node in model.graph.node:
        node.output[:] = [renamed.get(name, name) for name in node.output]
    return renamed


class Reference:
    def __init__(
        self,
        file: OnnxFile,
        draws: Mapping[str, torch.Tensor],
        outputs: Sequence[str] = (),
        given: Mapping[str, torch.Tensor] | None = None,
    ) -> None:
        """`outputs` may name any of the graph's values. Nodes that read a value in `given` get the given tensor."""
        self._fixed = {**file.weights, **(given or {})}
        self._model = model = (file.model if outputs else file.original).__deepcopy__()
        _with_draws(model, draws)
        renamed = _with_given(model, given or {})
        outputs = [renamed.get(name, name) for name in outputs]
        declared = [output.name for output in model.graph.output]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs if name not in declared)
        self._outputs = list(outputs) or declared
        self._run: Run | None = None
        self.name = ""

    def _feeds(self, inputs: Tensors) -> dict[str, Any]:
        names = [item.name for item in self._model.graph.input if item.name not in self._fixed]
        given = {**self._fixed, **dict(zip(names, inputs, strict=True))}
        return {name: to_array(tensor) for name, tensor in given.items()}

    def run(self, inputs: Tensors) -> Tensors:
        failures = []
        for name, load in (("ONNX Runtime", _onnx_runtime), ("the onnx package's evaluator", _evaluator)):
            try:
                with quietly():
                    self._run, self.name = load(self._model), name
                    return [from_array(np.array(item)) for item in self._run(self._outputs, self._feeds(inputs))]
            except Exception as error:
                failures.append(f"{name}: {str(error).strip().partition(chr(10))[0] or type(error).__name__}")
        raise Error(
            "no reference can run it on the example inputs to check it; fix the inputs, or pass check=False:\n  "
            + "\n  ".join(failures)
        )

    def run_nudged(self, inputs: Tensors) -> Tensors:
        """Returns the results for weights and inputs that differ in their last bits. Call `run` first."""
        assert self._run is not None
        generator, feeds = np.random.default_rng(0), self._feeds(inputs)
        # Tiny tensors are left alone, since they may be settings, such as a scale that decides a size.
        nudged = {
            name: array * (1 + _NUDGE * generator.standard_normal(array.shape, np.float32))
            for name, array in feeds.items()
            if array.dtype == np.float32 and array.size > 8
        }
        with quietly():
            try:
                results = self._run(self._outputs, feeds | nudged)
            except Exception:
                results = self._run(self._outputs, feeds)
        return [from_array(np.array(item)) for item in results]
