"""Notices a worker that one block started, and that takes other blocks' jobs from a queue.

The tap does not look at what a queue holds. It only knows which blocks have put something in, and who has taken.
"""

import asyncio
import queue
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from ._invocation import Invocation, unended
from ._safety import harmless
from ._scopes import Scope, flag, in_force

_STACKS = (queue.LifoQueue, asyncio.LifoQueue)  # These hold a pool's connections, and not jobs.


class _Feeders:
    """The blocks that have put something in one queue."""

    def __init__(self) -> None:
        self._lineages: dict[str, tuple[str, ...]] = {}  # by key. A queue must not keep a block's meter alive.

    def add(self, call: Invocation) -> None:
        if call.key not in self._lineages:
            self.forget_the_ended()
            self._lineages[call.key] = call.lineage

    def forget(self, key: str) -> None:
        self._lineages.pop(key, None)

    def forget_the_ended(self) -> None:
        for key in [*self._lineages]:
            if key not in unended:
                self.forget(key)

    def unrelated_to(self, call: Invocation) -> list[str]:
        """The keys of those that are neither inside `call` nor around it."""
        lineages = self._lineages.copy()
        return [key for key, lineage in lineages.items() if key not in call.lineage and call.key not in lineage]


_feeders: WeakKeyDictionary[object, _Feeders] = WeakKeyDictionary()  # by queue
_read: WeakKeyDictionary[Scope, set[_Feeders]] = WeakKeyDictionary()  # the queues that a scope has taken from
_read_by_heirs: WeakKeyDictionary[Scope, set[_Feeders]] = WeakKeyDictionary()


def may_run_anothers_job(scope: Scope) -> bool:
    """Whether an heir is running, and one has taken from a queue that other blocks fed. Those are then flagged."""
    if not scope.is_live or not scope.heir():
        return False
    others: list[str] = []
    for feeders in [*_read_by_heirs.get(scope, ())]:
        others += feeders.unrelated_to(scope.call)
        feeders.forget_the_ended()
    flag(filter(None, map(unended.get, others)))
    return bool(others)


def putting(put: Any) -> Any:
    return _noting(_note_a_put, put)


def getting(get: Any) -> Any:
    return _noting(_note_a_get, get)


def _noting(note: Callable[[Scope, object], object], method: Any) -> Any:
    def hooked(jobs: object, *args: Any, **options: Any) -> Any:
        scope = in_force()
        if scope and not isinstance(jobs, _STACKS):
            note(scope, jobs)
        return method(jobs, *args, **options)

    return hooked


@harmless
def _note_a_put(scope: Scope, jobs: object) -> None:
    feeders = _feeders.setdefault(jobs, _Feeders())
    if feeders not in _read.get(scope, ()):  # A block that gives back what it took is using a pool.
        feeders.add(scope.call)


@harmless
def _note_a_get(scope: Scope, jobs: object) -> None:
    if not scope.is_live:
        return
    feeders = _feeders.setdefault(jobs, _Feeders())
    feeders.forget(scope.call.key)
    _read.setdefault(scope, set()).add(feeders)
    if scope.heir():
        _read_by_heirs.setdefault(scope, set()).add(feeders)
