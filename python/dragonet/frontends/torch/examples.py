"""Runs exported graphs in PyTorch, to get the expected results and the sizes that depend on data."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx.node import Node
from torch.utils import _pytree as pytree

from ..._core import Error
from ...quiet import quietly
from . import boundary
from .contents import identity, is_dense
from .decisions import may_decide
from .draws import draw_fixed, has_fixed_draws
from .eager import cloned
from .export import STATE_WRITES, Call, ExportedMethod, stored_tensor, summarize

_SQUEEZES = (torch.ops.aten.squeeze.dims, torch.ops.prims.squeeze.default)
# With fixed random numbers, a loop that waits for a lucky draw would never end.
_MOST_RANDOM_ITERATIONS = 1000
_MOST_KEPT_ELEMENTS = 1 << 16


class EndlessLoopError(Error):
    """A loop does not end with the fixed random numbers, so the method cannot be checked."""


def _draws_random_numbers(module: torch.fx.GraphModule) -> bool:
    graphs = (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule))
    return any(has_fixed_draws(node) for graph in graphs for node in graph.nodes)


class _AsCompiled(torch.fx.Interpreter):
    """Runs a graph as a compiled program would: with the trials' random numbers, and never squeezing a dynamic axis."""

    def run_node(self, n: Node) -> Any:
        control = torch.ops.higher_order
        args, _ = self.fetch_args_kwargs_from_env(n)
        if has_fixed_draws(n):
            return draw_fixed(n, args)
        if n.target in _SQUEEZES and isinstance(n.args[0], Node) and args[0].dim():
            traced = n.args[0].meta["val"].shape
            return args[0].squeeze([axis for axis in args[1] if isinstance(traced[axis], int)])
        if n.target is control.cond and any(map(_draws_random_numbers, args[1:3])):
            return _part(args[1] if args[0] else args[2])(*args[3])
        if n.target is control.while_loop and any(map(_draws_random_numbers, args[:2])):
            carried = args[2]
            for _ in range(_MOST_RANDOM_ITERATIONS):
                if not pytree.tree_leaves(_part(args[0])(*carried, *args[3]))[0]:
                    return carried
                carried = _part(args[1])(*carried, *args[3])
            raise EndlessLoopError("its loop never ends when every iteration draws the same random numbers")
        return super().run_node(n)


def _part(module: torch.fx.GraphModule) -> Callable[..., Any]:
    interpreter = _AsCompiled(module)
    interpreter.extra_traceback = False
    return interpreter.run


def graph_inputs(program: ExportedProgram, user_inputs: Sequence[Any]) -> list[Any]:
    given = iter(user_inputs)
    specs = program.graph_signature.input_specs
    return [next(given) if spec.kind == InputKind.USER_INPUT else stored_tensor(program, spec) for spec in specs]


def is_needed_to_convert(node: Node, value: Any) -> bool:
    """Whether the converter needs a node's example value.

    Only sizes, decisions and branches need values. Keeping all of a detector's feature maps would take gigabytes.
    """
    first = next(iter(pytree.tree_leaves(value)), None)
    if not isinstance(first, torch.Tensor) or not first.is_floating_point() or first.numel() <= _MOST_KEPT_ELEMENTS:
        return True
    return any(
        may_decide(item)
        or item.meta.get("unbacked_bindings")
        or isinstance(item.target, torch._ops.HigherOrderOperator)
        for item in (node, *node.users)
    )


def run_graph(
    module: torch.fx.GraphModule,
    inputs: Sequence[Any],
    keep_all: bool = False,
    as_compiled: bool = True,
    keeps: Callable[[Node, Any], bool] | None = None,
) -> tuple[Any, dict[Node, Any]]:
    """Returns the outputs, and the values of the nodes that `keeps` chooses, or of every node with `keep_all`.

    `as_compiled` is for a decomposed graph. Without it, the run advances PyTorch's random generator.
    """
    interpreter = (_AsCompiled if as_compiled else torch.fx.Interpreter)(module)
    interpreter.extra_traceback = False
    kept: dict[Node, Any] = {}
    run_node = interpreter.run_node

    def run_and_keep(n: Node) -> Any:
        value = run_node(n)
        if keep_all or (keeps and keeps(n, value)):
            kept[n] = value
        return value

    interpreter.run_node = run_and_keep  # type: ignore[method-assign]
    try:
        with quietly(), torch.no_grad(), torch.random.fork_rng(devices=[], enabled=as_compiled):
            return interpreter.run(*inputs, enable_io_processing=False), kept
    except EndlessLoopError:
        raise
    except Exception as error:
        raise Error(f"the model fails in PyTorch on the example inputs: {summarize(error)}") from error


class GraphSession:
    """Calls exported graphs one after another, on its own copies of the states that they write."""

    def __init__(self, methods: Sequence[ExportedMethod], as_compiled: bool = False) -> None:
        self._as_compiled = as_compiled
        self._states = {identity(state): state.detach() for method in methods for state in method.written.values()}

    def value_of(self, state: torch.Tensor) -> torch.Tensor:
        return self._states[identity(state)]

    def call(self, method: ExportedMethod, call: Call) -> list[Any]:
        """Returns the user's outputs."""
        program = method.program if self._as_compiled else method.original
        # The graph may write to its inputs and states, and earlier results may be views of those.
        self._states = cloned(self._states)
        given = cloned(boundary.flat_inputs(method.program, method.name, call))
        operands = [
            self._states.get(identity(value), value) if is_dense(value) else value
            for value in graph_inputs(program, given)
        ]
        results = run_graph(program.graph_module, operands, as_compiled=self._as_compiled)[0]
        written = method.written
        for spec, result in zip(program.graph_signature.output_specs, results, strict=True):
            if spec.kind in STATE_WRITES:
                state = written[str(spec.target)]
                self._states[identity(state)] = result.to(state.dtype)
        return boundary.user_outputs(program, results)


def depends_on_data(module: torch.fx.GraphModule) -> bool:
    """Whether the graph has a size that depends on data, or a branch or a loop."""
    return any(node.meta.get("unbacked_bindings") or node.op == "get_attr" for node in module.graph.nodes)
