"""Makes a copy of an exported method that returns each layer's result, for `compare`."""

import copy
import dataclasses
from typing import Any

import torch
from torch.export.graph_signature import OutputKind, OutputSpec, TensorArgument
from torch.fx.node import Node
from torch.utils import _pytree as pytree

from ..._core import Error
from . import boundary
from .builder import COMPLEX_DTYPES, DTYPES
from .examples import graph_inputs, run_graph
from .export import ExportedMethod
from .origins import module_of, source_of


@dataclasses.dataclass(frozen=True)
class Tap:
    module: str
    op: str
    source: str
    expected: torch.Tensor


@dataclasses.dataclass(frozen=True)
class Tapped:
    method: ExportedMethod
    taps: list[Tap]


def tensor_leaves(result: Any) -> list[torch.Tensor]:
    if isinstance(result, dict | tuple | list):
        return [
            leaf for item in (result.values() if isinstance(result, dict) else result) for leaf in tensor_leaves(item)
        ]
    return [result] if isinstance(result, torch.Tensor) else []


def _layer_ends(graph: torch.fx.Graph, variable: set[Node]) -> list[Node]:
    """Returns the tensors that depend on an input, and that are used outside the module or line that made them."""
    ends = []
    for node in graph.nodes:
        if node.op != "call_function" or variable.isdisjoint(node.all_input_nodes):
            continue
        variable.add(node)
        place = (module_of(node), source_of(node))
        traced = node.meta.get("val")
        leaves = any((module_of(user), source_of(user)) != place or user.op == "output" for user in node.users)
        if leaves and isinstance(traced, torch.Tensor) and traced.dtype in (*DTYPES.values(), *COMPLEX_DTYPES):
            ends.append(node)
    return ends


def _op_name(node: Node) -> str:
    source = node.args[0] if getattr(node.target, "__name__", "") == "getitem" else node
    assert isinstance(source, Node)
    return str(getattr(source.target, "__name__", source.target)).partition(".")[0].strip("_")


def _run(method: ExportedMethod, keep_all: bool) -> tuple[Any, dict[Node, Any]]:
    if method.example is None:
        raise Error("compare needs inputs: dragonet.compare(model, (x,))")
    inputs = graph_inputs(method.program, boundary.flat_inputs(method.program, method.name, method.example))
    return run_graph(method.program.graph_module, inputs, keep_all)


def expected_outputs(method: ExportedMethod) -> list[torch.Tensor]:
    return tensor_leaves(boundary.user_outputs(method.program, _run(method, keep_all=False)[0]))


def tap_layers(method: ExportedMethod) -> Tapped:
    original = method.program
    values = _run(method, keep_all=True)[1]
    ends = _layer_ends(original.graph, set(boundary.user_inputs(original)))
    if not ends:
        raise Error("the model computes nothing from its inputs, so it has no layers to compare")

    graph = torch.fx.Graph()
    copies: dict[Node, Node] = {}
    graph.graph_copy(original.graph, copies)
    graph.output(tuple(copies[node] for node in ends))
    # There is no public way to build an ExportedProgram, so a copy is patched in the parts that the front end reads.
    program = copy.copy(original)
    program._graph_module = torch.fx.GraphModule(original.graph_module, graph)
    specs = [OutputSpec(OutputKind.USER_OUTPUT, TensorArgument(copies[node].name), None) for node in ends]
    program._graph_signature = dataclasses.replace(original.graph_signature, output_specs=specs)
    entry = original.module_call_graph[0]
    assert entry.signature is not None
    signature = dataclasses.replace(entry.signature, out_spec=pytree.tree_structure(tuple(range(len(ends)))))
    program._module_call_graph = [dataclasses.replace(entry, signature=signature)]

    taps = [Tap(module_of(node)[0], _op_name(node), source_of(node), values[node]) for node in ends]
    tapped = dataclasses.replace(method, original=program, program=program, module=None)
    return Tapped(tapped, taps)
