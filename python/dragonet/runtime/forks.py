"""A lock that survives fork. A child process inherits all of its parent's locks, but only one of its threads."""

import os
import threading
import weakref


class TurnLock:
    """A re-entrant lock. If another thread held it during a fork, the child gets it back unlocked."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._is_abandoned = False
        _LOCKS.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *details: object) -> None:
        self._lock.release()

    def was_abandoned(self) -> bool:
        """Returns True once after such a fork, when the guarded state may be half updated.

        Call it with the lock held.
        """
        was, self._is_abandoned = self._is_abandoned, False
        return was

    def _take_over(self) -> None:
        if self._lock.acquire(blocking=False):
            self._lock.release()
        else:
            self._lock, self._is_abandoned = threading.RLock(), True


_LOCKS: weakref.WeakSet[TurnLock] = weakref.WeakSet()


def _begin_child() -> None:
    for lock in _LOCKS:
        lock._take_over()


os.register_at_fork(after_in_child=_begin_child)
