"""The loop that Loop, Scan and the recurrent layers share: it updates a state, and stacks other results."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..torch.builder import Dim, UnsupportedError, Value, larger
from .builder import FoldingBuilder
from .control import loop, try_out

# Takes the iteration number, the state and the fixed operands. Returns whether to continue, the next state, and the
# results to stack.
Iteration = Callable[[FoldingBuilder, Dim, list[Any], list[Any]], tuple[Value | None, list[Any], list[Value]]]
# A loop copies all it carries in each iteration. So an inner loop stacks this many results, and an outer one joins
# those.
_ITERATIONS_IN_A_BATCH = 64
_ENDLESS = 2**62


def _unrolled(g: FoldingBuilder, count: int, state: list[Any], fixed: list[Any], body: Iteration) -> list[Any] | None:
    """Unrolls the loop, or returns None if its end is known only at run time."""
    rows = []
    for index in range(count):
        proceed, state, row = body(g, index, state, fixed)
        rows.append(row)
        if proceed is not None and proceed.constant is None:
            return None
        if proceed is not None and not proceed.constant:
            break
    return [*state, *(g.concat([value.unsqueeze(0) for value in column], 0) for column in zip(*rows, strict=True))]


def repeat(
    g: FoldingBuilder,
    count: Dim | None,
    starts: Value | None,
    state: list[Any],
    fixed: list[Any],
    body: Iteration,
    most_unrolled: int,
) -> list[Any]:
    """Returns the last state, then the stacked results.

    A short loop of fixed length is unrolled, so an NPU can run it.
    """
    surely_starts = starts is None or (starts.constant is not None and bool(starts.constant))
    if surely_starts and isinstance(count, int) and 0 < count <= most_unrolled:
        results = _unrolled(g, count, state, fixed, body)
        if results is not None:
            return results
    if not all(isinstance(value, Value) for value in state):
        raise UnsupportedError("Dragonet carries a sequence only through a short loop of fixed length")
    kept = len(state)
    rows: list[Value] = try_out(g, [*state, *fixed], lambda g, inner: body(g, 0, inner[:kept], inner[kept:])[2])
    limit = g.tensor(_ENDLESS if count is None else count, torch.int64)
    alive = limit.apply("gt", 0) if starts is None else limit.apply("gt", 0).apply("bitwise_and", starts.reshape())
    stops_early = [not surely_starts]

    # Both loops carry, in order: whether this loop continues, whether the whole loop does, the iteration number, the
    # state, the shapes of the results to stack, and the flattened stacks.
    def empty_stacks(g: FoldingBuilder) -> list[Value]:
        return [g.full([0], 0, row.dtype) for row in rows]

    def joined(g: FoldingBuilder, stacks: Sequence[Value], more: Sequence[Value]) -> list[Value]:
        return [g.concat([stack, part.flatten()], 0) for stack, part in zip(stacks, more, strict=True)]

    def one_iteration(g: FoldingBuilder, carried: list[Value], outer: list[Any]) -> list[Any]:
        (index,) = g.dims(carried[2], nonnegative=True)
        proceed, state, rows[:] = body(g, index, carried[3 : 3 + kept], outer[1:])
        following = carried[2] + 1
        alive = following.apply("lt", outer[0])
        if proceed is not None and not (proceed.constant is not None and proceed.constant):
            stops_early[0], alive = True, alive.apply("bitwise_and", proceed.reshape())
        in_batch = following.apply("remainder", _ITERATIONS_IN_A_BATCH).apply("ne", 0)
        stacks = joined(g, carried[len(carried) - len(rows) :], rows)
        goes_on = alive.apply("bitwise_and", in_batch) if rows else alive
        return [goes_on, alive, following, *state, *(g.vector(row.shape) for row in rows), *stacks]

    def one_batch(g: FoldingBuilder, carried: list[Value], outer: list[Any]) -> list[Any]:
        after = loop(g, [*carried[: -len(rows)], *empty_stacks(g)], outer, one_iteration)
        return [after[1], *after[1 : -len(rows)], *joined(g, carried[-len(rows) :], after[-len(rows) :])]

    shapes = [g.full([row.rank], 0, torch.int64) for row in rows]
    first = [alive, alive, g.tensor(0, torch.int64), *state, *shapes, *empty_stacks(g)]
    _, _, done, *results = loop(g, first, [limit, *fixed], one_batch if rows else one_iteration)
    length = g.dims(done, nonnegative=True)[0] if stops_early[0] or count is None else larger(count, 0)
    stacked = []
    for row, shape, stack in zip(rows, results[kept:], results[kept + len(rows) :], strict=False):
        sizes = zip(row.shape, g.dims(shape, nonnegative=True), strict=True)
        stacked.append(stack.reshape(length, *(item if isinstance(item, int) else found for item, found in sizes)))
    return [*results[:kept], *stacked]
