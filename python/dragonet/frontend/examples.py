"""Runs graphs in PyTorch, for the right answer and for sizes that depend on data."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec
from torch.fx.node import Node

from .._core import Error
from ..quiet import quietly
from .export import summarize


def stored_tensor(program: ExportedProgram, spec: InputSpec) -> Any:
    """The parameter, buffer or constant behind an input that is not the user's."""
    if spec.kind == InputKind.TOKEN:
        return torch.empty(0)
    return program.state_dict[spec.target] if spec.target in program.state_dict else program.constants[str(spec.target)]


def graph_inputs(program: ExportedProgram, user_inputs: Sequence[Any]) -> list[Any]:
    given = iter(user_inputs)
    specs = program.graph_signature.input_specs
    return [next(given) if spec.kind == InputKind.USER_INPUT else stored_tensor(program, spec) for spec in specs]


def run_graph(
    module: torch.fx.GraphModule, inputs: Sequence[Any], keep_all: bool = False
) -> tuple[Any, dict[Node, Any]]:
    """The outputs and, with `keep_all`, every node's value. The caller's random numbers stay as they were."""
    interpreter = torch.fx.Interpreter(module, garbage_collect_values=not keep_all)
    interpreter.extra_traceback = False
    try:
        with quietly(), torch.no_grad(), torch.random.fork_rng(devices=[]):
            return interpreter.run(*inputs, enable_io_processing=False), interpreter.env
    except Exception as error:
        raise Error(f"the model fails in PyTorch on the example inputs: {summarize(error)}") from error


def depends_on_data(module: torch.fx.GraphModule) -> bool:
    """Whether some size or branch does."""
    return any(node.meta.get("unbacked_bindings") or node.op == "get_attr" for node in module.graph.nodes)
