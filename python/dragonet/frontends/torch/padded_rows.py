"""Gives fixed shapes to layers whose number of rows depends on the data but has a limit, as in a detector's box head.

An accelerator takes only fixed shapes, so there such layers always compute as many rows as the limit. The extra rows
are zeros, and their results are sliced off.
"""

import dataclasses
from typing import Any

import torch
from torch.fx.node import Node
from torch.utils import _pytree as pytree
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

from .builder import Dim, Value
from .symbols import expression

# With a limit far above the usual count, the CPU is faster on the real rows than an accelerator on all of them.
_MOST_ROWS = 8192
_LAYERS = {"linear", "convolution"}
# If one of these operators keeps the first axis, it computes each row independently, and is finite on a row of zeros.
_ROW_WISE = {
    *("view", "_unsafe_view", "clone", "alias", "permute", "unsqueeze", "squeeze", "getitem", "add", "sub", "mul"),
    *("relu", "hardtanh", "leaky_relu", "gelu", "silu", "sigmoid", "tanh", "hardswish", "hardsigmoid", "clamp", "mean"),
    *("_native_batch_norm_legit_no_training", "native_group_norm", "native_layer_norm", "layer_norm", "group_norm"),
    *("max_pool2d_with_indices", "avg_pool2d", "adaptive_avg_pool2d", "_adaptive_avg_pool2d"),
    *("upsample_nearest2d", "upsample_bilinear2d"),
}


@dataclasses.dataclass(frozen=True)
class Rows:
    """A number of rows that depends on the data, and the limit that it is padded to."""

    count: torch.SymInt
    most: int

    def pad(self, x: Value) -> Value:
        rest = x.shape[1:]
        padded = x.g.concat([x, x.g.full([self.most - x.shape[0], *rest], 0, x.dtype)], 0)
        padded.learn([self.most, *rest])
        return padded

    def cut(self, result: Any, count: Dim) -> Any:
        def cut_one(x: Value) -> Value:
            return x.slice(0, 0, count) if x.hints[:1] == [self.most] else x

        return pytree.tree_map_only(Value, cut_one, result)


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", "")).partition(".")[0]


def _varying_sizes(node: Node) -> list[Any]:
    """Returns the dynamic sizes in the shape of a node's first result, or that result if it is a dynamic size."""
    first = next(iter(pytree.tree_leaves(node.meta.get("val"))), None)
    sizes = [first] if isinstance(first, torch.SymInt) else getattr(first, "shape", [])
    return [size for size in sizes if not expression(size).is_Integer]


def _row_count(node: Node) -> torch.SymInt | None:
    """Returns the first size of a node's float result, if that size is the only dynamic one."""
    first = next(iter(pytree.tree_leaves(node.meta.get("val"))), None)
    if not isinstance(first, torch.Tensor) or not first.is_floating_point() or len(_varying_sizes(node)) != 1:
        return None
    count: Any = first.shape[0]
    return None if expression(count).is_Integer else count


def _upper_bound(size: Any) -> Any:
    """Returns the limit that the model itself sets, as in `kept[:1000]`. The length of a mask does not count."""
    expr = expression(size)
    return bound_sympy(expr, dict.fromkeys(expr.free_symbols, ValueRanges(0, int_oo))).upper


def plan_padding(graph: torch.fx.Graph) -> dict[Node, Rows]:
    """Returns the nodes that are to compute padded rows: such layers, and the row-wise nodes between two of them."""
    plan: dict[Node, Rows] = {}
    for node in graph.nodes:
        if (count := _row_count(node)) is None or node.op != "call_function":
            continue
        varying = [item for item in node.all_input_nodes if _varying_sizes(item)]
        if any(list(map(expression, _varying_sizes(item))) != [count.node.expr] for item in varying):
            continue
        tensors = [item for item in varying if not isinstance(item.meta["val"], torch.SymInt)]
        if _name(node) in _LAYERS and tensors == [node.args[0]] and _row_count(tensors[0]) is not None:
            most = _upper_bound(count)
            if 0 < most <= _MOST_ROWS and count.node.hint is None:
                plan[node] = Rows(count, int(most))
        elif _name(node) in _ROW_WISE and tensors and all(item in plan for item in tensors):
            plan[node] = plan[tensors[0]]
    for node in reversed(list(plan)):
        if _name(node) not in _LAYERS and not any(user in plan for user in node.users):
            del plan[node]
    return plan
