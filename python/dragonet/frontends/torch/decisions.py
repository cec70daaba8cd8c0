"""Tells the compiler the result that each comparison, sort and rounding had in PyTorch, where sizes depend on data.

When scores tie, the smallest error selects different results. So the check reuses PyTorch's selections, and compares
the values that they are made from.
"""

from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx.node import Node

from .builder import Value, dense
from .converters.registry import bound_arguments

_SUPPRESSIONS = {"nms", "batched_nms"}
_SORTS = {"topk", "sort"}
_DECISIONS = {
    *("lt", "le", "gt", "ge", "eq", "ne", "floor", "ceil", "round", "trunc"),
    *("argmax", "argmin", "max", "min", "resized_argmax", *_SORTS, *_SUPPRESSIONS),
}


def _name(node: Node) -> str:
    return node.target._schema.name.partition("::")[2] if isinstance(node.target, torch._ops.OpOverload) else ""


def may_decide(node: Node) -> bool:
    return _name(node) in _DECISIONS


def note_decision(node: Node, result: Any, examples: Mapping[Node, Any]) -> None:
    """Records a deciding node's operands and result in PyTorch.

    `result` is the value that the node was converted to.
    """
    if not may_decide(node) or node not in examples:
        return
    given = bound_arguments(node.target, node.args, node.kwargs)
    operands = [examples.get(item) for item in given.values() if isinstance(item, Node)]
    operands, decided = operands[: 2 if _name(node) in _SUPPRESSIONS else 1], examples[node]
    if isinstance(result, tuple | list):
        result, decided = result[1], decided[1]
    tensors = [item for item in operands if isinstance(item, torch.Tensor) and item.is_floating_point()]
    if not tensors or not isinstance(result, Value) or result.constant is not None:
        return
    if _name(node) in _SORTS and decided.dim():
        tensors, decided = [tensors[0].movedim(given["dim"], -1)], decided.movedim(given["dim"], -1)
    if _name(node) in _SUPPRESSIONS:
        decided = F.pad(decided, (0, len(tensors[0]) - len(decided)), value=-1)
    result.g.graph.note_decision(result.index, [dense(item) for item in tensors], dense(decided))
