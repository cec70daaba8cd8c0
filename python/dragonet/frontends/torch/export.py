"""Turns whatever `compile` is given into exported programs."""

import contextlib
import dataclasses
import importlib
import os
import traceback
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, OutputKind
from torch.utils import _pytree as pytree

from ..._core import Error
from ...file_kinds import kind_of
from ...quiet import quietly
from ...settings import existing_file
from . import eager, training
from .contents import identity
from .converters import find_converter
from .detectors import allowing_any_count, tracing_detectors
from .draws import has_fixed_draws
from .general_paths import taking_general_paths
from .origins import describe, recording_helpers, source_in

Call = tuple[tuple[Any, ...], dict[str, Any]]

STATE_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)
# These operators are registered only once their package is imported.
_OPERATOR_PACKAGES = {
    b"quantized_decomposed": "torch.ao.quantization.fx._decomposed",
    b"torch.ops.torchvision.": "torchvision",
}


def stored_tensor(program: ExportedProgram, spec: InputSpec) -> Any:
    """Returns the parameter, buffer or constant behind a graph input that the user does not pass."""
    if spec.kind == InputKind.TOKEN:
        return torch.empty(0)
    return program.state_dict[spec.target] if spec.target in program.state_dict else program.constants[str(spec.target)]


@dataclasses.dataclass
class ExportedMethod:
    """One method of the model, after torch.export."""

    name: str
    original: ExportedProgram  # PyTorch runs this graph to get the expected results.
    program: ExportedProgram  # The same graph without mutation, decomposed to operators that have converters.
    example: Call | None
    module: torch.nn.Module | None = None
    # One version for each entry of `shapes`.
    listed: list["ExportedMethod"] = dataclasses.field(default_factory=list)
    has_exact_bounds: bool = False  # A lower bound of 2 came from the user, and was not just assumed by export.
    warnings: list[str] = dataclasses.field(default_factory=list)

    @property
    def written(self) -> dict[str, torch.Tensor]:
        """The states that the method writes, by name."""
        signature = self.program.graph_signature
        names = {spec.target for spec in signature.output_specs if spec.kind in STATE_WRITES}
        specs = [spec for spec in signature.input_specs if spec.target in names and spec.kind != InputKind.USER_INPUT]
        return {str(spec.target): stored_tensor(self.program, spec) for spec in specs}

    @property
    def written_identities(self) -> list[object]:
        return [identity(tensor) for tensor in self.written.values()]

    @property
    def is_random(self) -> bool:
        return any(map(has_fixed_draws, nodes_of(self.program)))


def summarize(error: BaseException) -> str:
    """Returns the start of one of PyTorch's long error messages, with the line of the user's code that raised it."""
    lines = [line for line in str(error).strip().splitlines() if line.strip() and "draft_export" not in line]
    source = source_in("".join(traceback.format_tb(error.__traceback__)))
    return (
        describe(type(error).__name__, "", "" if source.startswith("torch/") else source)
        + ": "
        + "\n  ".join(lines[:8])
    )


def expect_shapes_list(shapes: Any, may_be_empty: bool = False) -> None:
    """Checks the type of the user's `shapes` argument."""
    if not isinstance(shapes, list | tuple | None) or (shapes is not None and not shapes and not may_be_empty):
        raise Error("shapes must be a list of example input tuples, such as [(x1,), (x2,)]")


def as_call(args: Any, kwargs: Any) -> Call:
    """Returns a private copy of the user's inputs, with NumPy arrays converted to tensors."""
    if isinstance(args, torch.Tensor | np.ndarray):
        args = (args,)
    if not isinstance(args, tuple | list | None) or not isinstance(kwargs, Mapping | None):
        raise Error("example inputs must be a tuple such as (x,), and keyword inputs a dict")

    def own_copy(leaf: Any) -> Any:
        # Export would treat a tensor that is passed twice as one input, and would bake its strides into the graph.
        if isinstance(leaf, np.ndarray):
            leaf = torch.from_numpy(np.array(leaf, leaf.dtype.newbyteorder("=")))
        if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
            return leaf
        return leaf.detach().clone(
            memory_format=torch.contiguous_format if 0 in leaf.stride() else torch.preserve_format
        )

    call: Call = pytree.tree_map(own_copy, (tuple(args or ()), dict(kwargs or {})))
    return call


def load_pt2(given: object) -> ExportedProgram:
    path = existing_file(given, "model")
    if kind_of(path):
        raise Error(
            f"{given} is not a .pt2 file, and holds no PyTorch model; only `compile` accepts it, and only as the "
            "whole model"
        )
    advice = "save the model with torch.export.save(torch.export.export(model, args), 'model.pt2')"
    try:
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            graphs = b"".join(archive.read(name) for name in names if name.endswith(".json"))
    except (zipfile.BadZipFile, OSError) as error:
        raise Error(f"cannot read {given}: it is not a whole .pt2 file ({error}); {advice}") from None
    if any(name.endswith("/data.pkl") for name in names) and not any(name.endswith(".json") for name in names):
        raise Error(f"cannot read {given}: it is from torch.save or TorchScript, not torch.export; {advice}")
    try:
        for namespace, package in _OPERATOR_PACKAGES.items():
            if namespace in graphs:
                importlib.import_module(package)
        with path.open("rb") as file:
            return torch.export.load(file)
    except Exception as error:
        raise Error(
            f"torch {torch.__version__} cannot read {given}: {summarize(error)}\n"
            "Export it again with this torch, or first import the package that defines its operators and containers."
        ) from error


def _export(module: torch.nn.Module, example: Call, dynamic_shapes: Any) -> ExportedProgram:
    try:
        with eager.restored([module]), recording_helpers(), tracing_detectors():
            return torch.export.export(module, *example, dynamic_shapes=dynamic_shapes, strict=False)
    except Exception as error:
        advice = "Check that the model runs on the example inputs; a branch on a tensor's value needs torch.cond."
        if "pytree" in str(error):
            advice = "Return only tensors; for a Hugging Face model, pass use_cache=False."
        elif "dynamic" in str(error) and dynamic_shapes is not None:
            advice = "Give an example whose dynamic sizes are 2 or more, and bounds that the model works within."
        raise Error(f"torch.export cannot trace the model: {summarize(error)}\n{advice}") from error


def nodes_of(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            yield from (node for node in module.graph.nodes if node.op == "call_function")


def _decompose(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions()
    for op in [op for op in table if find_converter(op)]:
        table.pop(op)
    try:
        result: ExportedProgram = program.run_decompositions(table)
        # An operator that is left may still have a reference implementation in terms of other operators.
        references = torch._decomp.decomposition_table
        while more := {
            node.target: references[node.target]
            for node in nodes_of(result)
            if node.target in references and node.target not in table and not find_converter(node.target)
        }:
            table.update(more)
            try:
                result = program.run_decompositions(table)
            except Exception:
                break  # The walker then reports the remaining operators by name.
    except Exception as error:
        raise Error(f"PyTorch cannot decompose the exported model: {summarize(error)}") from error
    return result


def _decomposed(
    name: str, program: ExportedProgram, example: Call | None, module: torch.nn.Module | None = None
) -> ExportedMethod:
    method = ExportedMethod(name, program, _decompose(program), example, module)
    if module is None or example is None:
        training.expect_eval_graph(nodes_of(program))
    else:
        training.expect_eval_module(module, example, list(nodes_of(program)), method.written_identities)
    return method


def _export_general(name: str, module: torch.nn.Module, example: Call, dynamic_shapes: Any) -> ExportedMethod:
    """Exports without PyTorch's shape-specific shortcuts if possible, so that the graph holds for more sizes."""
    if dynamic_shapes is not None:
        # The model may use a view that only a shortcut makes legal. It is then exported in the usual way.
        with contextlib.suppress(Error), taking_general_paths():
            return _decomposed(name, _export(module, example, dynamic_shapes), example, module)
    return _decomposed(name, _export(module, example, dynamic_shapes), example, module)


def _export_method(name: str, model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, shapes: Any) -> ExportedMethod:
    expect_shapes_list(shapes)
    example = None if args is None and kwargs is None else as_call(args, kwargs)
    listed = [as_call(None, call) if isinstance(call, Mapping) else as_call(call, None) for call in shapes or []]
    if isinstance(model, str | os.PathLike):
        model = load_pt2(model)
    if isinstance(model, ExportedProgram):
        if dynamic_shapes is not None:
            raise Error("an exported model's shapes are already fixed; give dynamic_shapes to torch.export instead")
        example = example or (as_call(*model.example_inputs) if model.example_inputs is not None else None)
        method = _decomposed(name, model, example)
        return dataclasses.replace(method, listed=[dataclasses.replace(method, example=call) for call in listed])
    if not isinstance(model, torch.nn.Module):
        raise Error(
            "model must be an nn.Module, an ExportedProgram, the path of a .pt2, a .pte or an .onnx file, "
            f"or {{'name': (module, args)}}, not {type(model).__name__}"
        )
    if example is None and not listed:
        raise Error("a module needs example inputs: dragonet.compile(model, (x,))")
    # Each listed shape is traced separately, since the model may take different branches for it.
    alone = [_decomposed(name, _export(model, call, None), call, model) for call in listed]
    if alone and dynamic_shapes is None:
        return dataclasses.replace(alone[0], listed=alone)
    example = example or listed[0]
    method = _export_general(name, model, example, dynamic_shapes)
    named = all(dim is None or isinstance(dim, int | torch.export.Dim) for dim in pytree.tree_leaves(dynamic_shapes))
    return dataclasses.replace(method, listed=alone, has_exact_bounds=named)


def _by_method(setting: Any, what: str, names: list[str]) -> Mapping[str, Any]:
    if setting is not None and (not isinstance(setting, Mapping) or not set(setting) <= set(names)):
        raise Error(f"with several methods, {what} must be a dict whose keys are among {names}")
    return setting or {}


def export_methods(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, shapes: Any) -> list[ExportedMethod]:
    with eager.TORCH_LOCK, quietly(), allowing_any_count():
        if not isinstance(model, Mapping):
            return [_export_method("forward", model, args, kwargs, dynamic_shapes, shapes)]
        if not model or args is not None or kwargs is not None or not all(isinstance(name, str) for name in model):
            raise Error("pass several methods as {'name': (module, args)}, with no other example inputs")
        dynamic_shapes = _by_method(dynamic_shapes, "dynamic_shapes", list(model))
        shapes = _by_method(shapes, "shapes", list(model))
        methods = []
        for name, entry in model.items():
            parts = list(entry) if isinstance(entry, tuple | list) else [entry]
            module, own_args, own_kwargs = [*parts, None, None, None][:3]
            methods.append(
                _export_method(name, module, own_args, own_kwargs, dynamic_shapes.get(name), shapes.get(name))
            )
        return methods
