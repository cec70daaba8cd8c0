"""Compares exported graphs with the modules themselves, since export silently freezes state that lives in Python."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn

from ..._core import Error
from . import eager
from .examples import GraphSession
from .export import Call, ExportedMethod
from .snapshot import Place, Snapshot

# A method, with the inputs to call it with.
_Turn = tuple[ExportedMethod, Call]
_ADVICE = "Keep changing values in buffers and update them in place (self.cache.copy_(new)), or pass check=False"
# Later calls must agree to this SQNR, unless the first call already agreed less well.
_LATER_DECIBELS = 60.0
# A model that uses Python's random numbers is called for up to this many rounds or seconds, to reveal their effect.
_MOST_ROUNDS, _MOST_SECONDS = 200, 2.0
# A value may pass through a few attributes, one in each call, before it is read.
_STAND_IN_ROUNDS = 4


class _WriteOnly:
    """Replaces a value that changes in each call, and raises if the model reads it.

    A model may keep a counter or a log, as long as its results do not depend on it.
    """

    def _absorb(self, *args: Any) -> "_WriteOnly":
        return self

    def _refuse(self, *args: Any) -> NoReturn:
        raise TypeError("it was read")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __setitem__ = _absorb
    append = appendleft = extend = add = update = _absorb
    __bool__ = __eq__ = __hash__ = _refuse


def _graph_results(turns: Sequence[_Turn], snapshot: Snapshot) -> list[list[Any]]:
    """Returns the graphs' results for each turn, up to the first call that fails, as one does when a cache is full."""
    eager.start_again(snapshot)
    session, results = GraphSession([method for method, _ in turns]), []
    for method, call in turns:
        try:
            results.append(session.call(method, call))
        except Error:
            break
    eager.start_again(snapshot)
    return results


def _agrees_at_first(turn: _Turn, snapshot: Snapshot) -> float | None:
    """Returns the SQNR between the module and its graph on a first call, or None if either cannot run."""
    method, call = turn
    assert method.module is not None
    traced = _graph_results([turn], snapshot)
    result = eager.call_module(method.module, call)
    return eager.decibels_between(result, traced[0]) if traced and result is not None else None


def _names(places: Sequence[Place]) -> str:
    names = list(dict.fromkeys(place.name for place in places))
    return f" ({', '.join(names[:5])}{', ...' * (len(names) > 5)})" if names else ""


class _Trial:
    """Calls the modules and their graphs in the same order, each with its own state."""

    def __init__(self, snapshot: Snapshot, turns: Sequence[_Turn], needed: float) -> None:
        self.snapshot, self.needed = snapshot, needed
        self._pending: Iterator[tuple[_Turn, list[Any]]] = zip(turns, _graph_results(turns, snapshot), strict=False)

    def changes(self, since: Snapshot, by_value: bool = True) -> list[Place]:
        return [place for place in since.changes(by_value) if not self.snapshot.is_written_by_graph(place)]

    def advance(self, count: int, stand_ins: Sequence[Place] = ()) -> bool:
        """Makes the next `count` calls, and raises if the results differ.

        Returns whether all the calls could be made.
        """
        for _ in range(count):
            if (pending := next(self._pending, None)) is None:
                return False
            (method, call), traced = pending
            assert method.module is not None
            result = eager.call_module(method.module, call)
            if result is None and not stand_ins:
                return False
            if result is None or eager.decibels_between(result, traced) < self.needed:
                raise Error(
                    f"{method.name} changes from call to call through something that torch.export cannot see"
                    f"{_names(stand_ins or self.changes(self.snapshot))}. {_ADVICE}"
                )
        return True


def _expect_no_hidden_state(turns: Sequence[_Turn], snapshot: Snapshot, needed: float) -> None:
    count = len(turns)
    start = time.monotonic()
    trial = _Trial(snapshot, [*turns, *turns], needed)
    trial.advance(count)
    has_changed = bool(trial.changes(snapshot, by_value=False))
    trial.advance(count)
    is_slow = time.monotonic() - start > _MOST_SECONDS
    if snapshot.has_drawn():
        rounds = min(_MOST_ROUNDS, int(2 * _MOST_SECONDS / (time.monotonic() - start)))
        _Trial(snapshot, list(turns) * rounds, needed).advance(rounds * count)
    # State kept from one input may show only with another input, and a running maximum or minimum only with a far
    # larger or smaller one.
    gains = [1, 1e3, -1e3, 1e-3] if has_changed else []
    if is_slow and has_changed:
        gains = _gains_that_change(turns, gains, snapshot)
    for gain in gains:
        _expect_nothing_kept(turns, gain, snapshot, needed)


def _gains_that_change(turns: Sequence[_Turn], gains: Sequence[float], snapshot: Snapshot) -> list[float]:
    """Returns the first gain, and those that change the module's state further.

    This saves time on a module that only fills a cache in its first call, as a detector does.
    """
    warmed_up = snapshot.retaken()
    found = list(gains[:1])
    for gain in gains[1:]:
        for method, call in turns:
            assert method.module is not None
            eager.call_module(method.module, eager.varied(call, gain))
        found += [gain] * bool(warmed_up.changes())
        warmed_up.restore()
    return found


def _expect_nothing_kept(turns: Sequence[_Turn], gain: float, snapshot: Snapshot, needed: float) -> None:
    count = len(turns)
    others = [(method, eager.varied(call, gain)) for method, call in turns]
    others = [
        other if (_agrees_at_first(other, snapshot) or 0) >= needed else turn
        for turn, other in zip(turns, others, strict=True)
    ]
    trial = _Trial(snapshot, [*turns, *others, *list(turns) * _STAND_IN_ROUNDS], needed)
    trial.advance(count)
    warmed_up = snapshot.retaken()
    if trial.advance(count) and (moving := trial.changes(warmed_up)):
        # State that still changes may affect the result only after many calls, so it must not be read at all.
        for place in moving:
            # An item in a queue reaches every position eventually, so all positions are replaced.
            for key in [place.key] if isinstance(place.container, Mapping) else range(len(place.container)):
                place.container[key] = _WriteOnly()
        try:
            trial.advance(_STAND_IN_ROUNDS * count, moving)
        finally:
            warmed_up.restore()


def expect_faithful(methods: Sequence[ExportedMethod]) -> None:
    """Checks all the methods together, since one method may leave Python state for another."""
    turns = [(method, method.example) for method in methods if method.module is not None and method.example]
    modules = [method.module for method, _ in turns if method.module is not None]
    with eager.restored(modules, {state for method in methods for state in method.written_identities}) as snapshot:
        runnable, needed = [], _LATER_DECIBELS
        for turn in turns:
            decibels = _agrees_at_first(turn, snapshot)
            if decibels is None:
                continue
            if decibels < eager.SAME_DECIBELS:
                raise Error(
                    f"torch.export traced {turn[0].name} wrongly: its graph and the module differ on the example. "
                    + _ADVICE
                )
            runnable.append(turn)
            needed = min(needed, max(decibels - 10, eager.SAME_DECIBELS))
        _expect_no_hidden_state(runnable, snapshot, needed)
