"""Work that is handed to a thread, a pool or a queue. Many frameworks make requests in threads of their own."""

import asyncio
import queue
import threading
from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from ._safety import harmless
from ._scopes import Feeders, Scope, as_an_heir_of, bound_to, current

_feeders: WeakKeyDictionary[object, Feeders] = WeakKeyDictionary()  # by queue
_STACKS = (queue.LifoQueue, asyncio.LifoQueue)  # These hold a pool's connections, and not jobs.


def starting_a_thread(start: Any) -> Any:
    def hooked(thread: threading.Thread, *args: Any, **options: Any) -> Any:
        if scope := current.get():
            _bind(thread, scope)
        return start(thread, *args, **options)

    return hooked


def _bind(thread: threading.Thread, scope: Scope) -> None:
    run = thread.run

    def run_as_an_heir() -> None:
        vars(thread).pop("run", None)
        with as_an_heir_of(scope):
            run()

    vars(thread)["run"] = run_as_an_heir


def submitting_a_job(submit: Any) -> Any:
    def hooked(pool: Any, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        scope = current.get()
        is_in_this_interpreter = type(pool).__name__ != "InterpreterPoolExecutor"  # That pool pickles its jobs.
        if scope is None or not is_in_this_interpreter:
            return submit(pool, function, *args, **options)

        def job(*args: Any, **options: Any) -> Any:
            with as_an_heir_of(scope):
                return function(*args, **options)

        with bound_to(None):  # The job is this block's, and a thread that the pool starts for it is not.
            return submit(pool, job, *args, **options)

    return hooked


def putting(put: Any) -> Any:
    return _noting(_note_a_put, put)


def getting(get: Any) -> Any:
    return _noting(_note_a_get, get)


def _noting(note: Callable[[Scope, object], object], method: Any) -> Any:
    def hooked(jobs: object, *args: Any, **options: Any) -> Any:
        scope = current.get()
        if scope and not isinstance(jobs, _STACKS):
            note(scope, jobs)
        return method(jobs, *args, **options)

    return hooked


@harmless
def _note_a_put(scope: Scope, jobs: object) -> None:
    feeders = _feeders_of(jobs)
    if feeders not in scope.queues_read:  # A block that gives back what it took is using a pool.
        feeders.add(scope.call)


@harmless
def _note_a_get(scope: Scope, jobs: object) -> None:
    if not scope.is_live:
        return
    feeders = _feeders_of(jobs)
    feeders.forget(scope.call.key)
    scope.queues_read.add(feeders)
    if scope.heir():
        scope.queues_read_by_heirs.add(feeders)


def _feeders_of(jobs: object) -> Feeders:
    return _feeders.get(jobs) or _feeders.setdefault(jobs, Feeders())
