"""Whose a request is.

A scope is a block, or one call of a carried function. The tasks, threads and pool jobs that it starts are its heirs,
and their requests are its own. But an heir may be a worker that serves other blocks too. These are the signs of one:

| A request is made                                            | Its record is | And these are `partial` |
|--------------------------------------------------------------|---------------|-------------------------|
| with no scope                                                | none          | all open blocks         |
| after its scope has ended, while other blocks are open       | `shared`      | those blocks            |
| beside other blocks, by an heir that then outlives the scope | `shared`      | the blocks open by then |
| by an heir, after an heir took from another block's queue    | `shared`      | that block              |
"""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial, wraps
from types import FrameType
from typing import Any
from weakref import ref

from .._values.records import Caveat
from ._invocation import Invocation, unended
from ._safety import logger, outside_the_collector


class Job:
    """The life of a thread, or of one job in a pool of threads."""

    is_running = True


Runner = ref[asyncio.Task[Any]] | Job


class Scope:
    def __init__(self, call: Invocation, caller: FrameType | None = None) -> None:
        self.call = call
        self.is_live = True
        self._opener = _runner()
        self._generator = caller if caller and _is_a_generator(caller) else None
        self._previous = current.get()
        self._busy_heirs: set[Runner] = set()  # those that made requests while other blocks were open

    def enter(self) -> None:
        outer = self._previous
        if self._generator and outer and outer._is_between_yields():
            _note_taking_turns(outer, self)
        current.set(self)

    def leave(self) -> None:
        self.is_live = False
        inner = current.get()  # A generator may be closed in another context, or out of turn.
        if inner is self:
            current.set(self._previous)
        elif inner and inner._previous is self:
            inner._previous = self._previous
            _note_taking_turns(self, inner)
        self._previous = None
        self._generator = None
        if any(map(_is_running, [*self._busy_heirs])):
            outside_the_collector(self._doubt)

    def heir(self) -> Runner | None:
        """The task or thread that is running now, unless it is the one that opened the scope."""
        runner = _runner()
        return None if runner == self._opener else runner

    def run_an_heir(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Run a thread's whole life, or one job of a pool."""
        job = Job()
        token = _job.set(job)
        try:
            with bound_to(self):
                return function(*args, **options)
        finally:
            job.is_running = False
            _job.reset(token)

    def note_a_request(self) -> bool:
        """Return whether the request that is about to be sent may be another block's, which is then flagged."""
        if not self.is_live:
            return flag(strangers_to(self.call))
        heir = self.heir()
        if heir and any(strangers_to(self.call)):
            self._busy_heirs.add(heir)
        return False

    def _is_between_yields(self) -> bool:
        """A generator that has no caller is suspended. If its own task or thread runs on, that is at a `yield`."""
        if self._generator is None or self.heir():
            return False
        return self._generator.f_back is None

    def _doubt(self) -> None:
        self.call.note(Caveat.SHARED)
        flag(strangers_to(self.call))


current: ContextVar[Scope | None] = ContextVar("turnmeter.scope", default=None)
_job: ContextVar[Job | None] = ContextVar("turnmeter.job", default=None)


def enclosing() -> Invocation | None:
    scope = current.get()
    return scope.call if scope and scope.is_live else None


@contextmanager
def bound_to(scope: Scope | None) -> Iterator[None]:
    previous = current.get()
    current.set(scope)
    try:
        yield
    finally:
        if current.get() is scope:
            current.set(previous)


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with a scope of its own for each call. So a worker that runs it is no heir, and brings no doubt."""
    scope, call = current.get(), enclosing()

    def in_the_scope() -> AbstractContextManager[None]:
        return _working_for(call) if call else bound_to(scope)

    async def awaited(coroutine: Awaitable[Any]) -> Any:
        with in_the_scope():
            return await coroutine

    @wraps(function)
    async def run_async(*args: Any, **options: Any) -> Any:
        return await awaited(function(*args, **options))

    @wraps(function)
    def run(*args: Any, **options: Any) -> Any:
        with in_the_scope():
            result = function(*args, **options)
        if inspect.iscoroutine(result):  # A lambda may only make the coroutine that does the work.
            return awaited(result)
        return result

    return run_async if inspect.iscoroutinefunction(function) else run


def leave_all_to_the_parent() -> None:
    """A forked child must not write to its parent's records, nor wait for their locks."""
    unended.clear()
    current.set(None)


@contextmanager
def _working_for(call: Invocation) -> Iterator[None]:
    scope = Scope(call)
    scope.enter()
    try:
        yield
    finally:
        scope.leave()


def _is_a_generator(frame: FrameType) -> bool:
    """One that `contextlib` drives is a `with` block in disguise, and does not count."""
    if frame.f_back and frame.f_back.f_globals.get("__name__") == "contextlib":
        return False
    return bool(frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR))


def _note_taking_turns(*scopes: Scope) -> None:
    """Generators share their caller's context, so two that take turns each get some of the other's requests."""
    for scope in scopes:
        outside_the_collector(partial(scope.call.note, Caveat.APPROXIMATE))


def strangers_to(call: Invocation | None) -> Iterator[Invocation]:
    """The open blocks other than `call` and those around it."""
    lineage = call.lineage if call else ()
    for other in [*unended.values()]:
        if not other.unprompted and other.key not in lineage:
            yield other


def flag(calls: Iterable[Invocation]) -> bool:
    """Say that these records may lack a request, and return whether there are any."""
    is_news = [call.note(Caveat.PARTIAL) for call in calls]
    if any(is_news):
        logger.warning("tap: a model request may be another block's: give it a block, or use turnmeter.tap.carry")
    return bool(is_news)


def _runner() -> Runner | None:
    try:
        task = asyncio.current_task()
    except RuntimeError:
        task = None
    return ref(task) if task else _job.get()


def _is_running(runner: Runner) -> bool:
    if isinstance(runner, Job):
        return runner.is_running
    task = runner()
    if task is None or task.done():
        return False
    return not task.cancelling()
