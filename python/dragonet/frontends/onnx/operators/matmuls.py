"""Matmuls and Einsum."""

import collections
from collections.abc import Sequence

from ...torch.builder import UnsupportedError, Value, product
from ...torch.converters import layers as aten
from ...torch.converters import movement
from ..builder import FoldingBuilder
from ..fusions import fused_attention
from ..nodes import Node, converts
from ..shapes import broadcast
from ..weights import symmetric
from .elementwise import activation

Term = tuple[Value, list[str]]  # A tensor, with a label for each axis.


@converts("MatMul")
def matmul(g: FoldingBuilder, node: Node, a: Value, b: Value) -> Value:
    return fused_attention(g, a, b) or aten.matmul(g, a, symmetric(g, b, -1))


@converts("com.microsoft.FusedMatMul")
def fused_matmul(g: FoldingBuilder, node: Node, a: Value, b: Value) -> Value:
    def arranged(x: Value, side: str) -> Value:
        x = x.move(0, -2) if node.get(f"transBatch{side}", 0) else x
        return x.move(-1, -2) if node.get(f"trans{side}", 0) and x.rank > 1 else x

    result = matmul(g, node, arranged(a, "A"), arranged(b, "B"))
    return result if node.get("alpha", 1.0) == 1 else result * node.get("alpha")


@converts("Gemm", "com.microsoft.FusedGemm")
def gemm(g: FoldingBuilder, node: Node, a: Value, b: Value, bias: Value | None = None) -> Value:
    alpha, beta = float(node.get("alpha", 1.0)), float(node.get("beta", 1.0))
    b = symmetric(g, b, 0 if node.get("transB", 0) else -1)
    a, weight = a.move(-1, -2) if node.get("transA", 0) else a, b if node.get("transB", 0) else b.move(-1, -2)
    if not a.dtype.is_floating_point and (alpha % 1 or beta % 1):
        raise UnsupportedError("on integers, its alpha and beta must be whole numbers")
    bias = None if bias is None or beta == 0 else bias if beta == 1 else bias * beta
    if b.rank != 2:
        result = aten.matmul(g, a, weight.move(-1, -2)) * alpha
        return result + bias if bias else result
    result = aten.linear(g, a, weight if alpha == 1 else weight * alpha, bias)
    parameters = [node.get(name) for name in ("activation_alpha", "activation_beta") if name in node.attributes]
    return activation(node.get("activation"), parameters)(result) if node.get("activation", "") else result


def _labels(text: str, rank: int) -> list[str]:
    """Returns a label for each axis. The axes of an ellipsis are numbered from the last, since they broadcast."""
    before, dots, after = text.partition("...")
    return [*before, *(str(-i) for i in range(rank - len(before) - len(after), 0, -1) if dots), *after]


def _without_repeats(g: FoldingBuilder, x: Value, labels: list[str]) -> Term:
    for label, count in collections.Counter(labels).items():
        for _ in range(count - 1):
            first, second = [axis for axis, item in enumerate(labels) if item == label][:2]
            x = movement.diagonal(g, x, 0, first, second)
            labels = [*(item for axis, item in enumerate(labels) if axis not in (first, second)), label]
    return x, labels


def _summed(x: Value, labels: list[str], kept: Sequence[str]) -> Term:
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return x.reduce("sum", *axes).squeeze(*axes), [label for label in labels if label in kept]


def _contracted(g: FoldingBuilder, left: Term, right: Term, kept: Sequence[str]) -> Term:
    (a, a_labels), (b, b_labels) = _summed(*left, [*kept, *right[1]]), _summed(*right, [*kept, *left[1]])
    batch, inner = (
        [label for label in a_labels if label in b_labels and (label in kept) == stays] for stays in (True, False)
    )
    rows, columns = (
        [label for label in a_labels if label not in b_labels],
        [label for label in b_labels if label not in a_labels],
    )
    a = a.permute(*map(a_labels.index, batch + rows + inner))
    b = b.permute(*map(b_labels.index, batch + inner + columns))
    lead, height, width = len(batch), a.shape[len(batch) :][: len(rows)], b.shape[len(batch) + len(inner) :]
    depth = broadcast(g.sizes, a.shape[lead + len(rows) :], b.shape[lead : lead + len(inner)])
    a = a.expand(*a.shape[: lead + len(rows)], *depth).reshape(*a.shape[:lead], product(height), product(depth))
    b = b.expand(*b.shape[:lead], *depth, *width).reshape(*b.shape[:lead], product(depth), product(width))
    result = a.apply("matmul", b)
    return result.reshape(*result.shape[:lead], *height, *width), batch + rows + columns


@converts("Einsum")
def einsum(g: FoldingBuilder, node: Node, *operands: Value) -> Value:
    left, arrow, right = node.get("equation").replace(" ", "").partition("->")
    labels = [_labels(text, x.rank) for text, x in zip(left.split(","), operands, strict=True)]
    counts = collections.Counter(label for item in labels for label in item)
    if not arrow:
        right = "..." + "".join(sorted(label for label, count in counts.items() if count == 1 and label.isalpha()))
    wanted = _labels(right, len(right.replace("...", "")) + sum(not label.isalpha() for label in counts))
    terms = [_without_repeats(g, x, item) for x, item in zip(operands, labels, strict=True)]
    result = terms.pop(0)
    while terms:
        result = _contracted(g, result, terms.pop(0), [*wanted, *(label for _, item in terms for label in item)])
    x, result_labels = _summed(*result, wanted)
    return x.permute(*map(result_labels.index, wanted))
