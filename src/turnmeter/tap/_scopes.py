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
import sys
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
    def __init__(self, call: Invocation, generator: FrameType | None = None) -> None:
        self.call = call
        self.is_live = True
        self._opener = _runner()
        self._generator = generator  # the frame that opened the block, if that is a generator's
        self._previous = in_force()
        self._busy_heirs: set[Runner] = set()  # those that made requests while other blocks were open

    def enter(self) -> None:
        outer = self._previous
        if self._generator and outer and outer._is_between_yields():
            _note_taking_turns(outer, self)
        if self._generator:
            _by_frame[self._generator] = self
        _current.set(self)

    def leave(self) -> None:
        self.is_live = False
        inner = _current.get()  # A generator may be closed in another context, or out of turn.
        if inner is self:
            _current.set(self._previous)
        elif inner and inner._previous is self:
            inner._previous = self._previous
            _note_taking_turns(self, inner)
        self._leave_the_generator()
        self._previous = None
        heirs = self._busy_heirs - {_runner()}  # Each step of an async generator may be a task, and this is the last.
        if any(map(_is_running, heirs)):
            outside_the_collector(self._doubt)

    def heir(self) -> Runner | None:
        """The task or thread that is running now, unless it is the one that opened the scope."""
        runner = _runner()
        return None if runner == self._opener else runner

    def run_an_heir(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        """Run a thread's whole life, or one job of a pool."""
        job = Job()
        token = _job.set(job)
        if self._generator:  # The job may switch to a copy of a step's context, as LangGraph's do.
            _by_frame[sys._getframe()] = self
        try:
            with bound_to(self):
                return function(*args, **options)
        finally:
            _by_frame.pop(sys._getframe(), None)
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

    def is_inside(self, outer: "Scope") -> bool:
        previous = self._previous
        if previous is None:
            return False
        return previous is outer or previous.is_inside(outer)

    def _leave_the_generator(self) -> None:
        generator, outer = self._generator, self._previous
        if generator is None:
            return
        self._generator = None
        if outer and outer._generator is generator:  # One generator has opened both.
            _by_frame[generator] = outer
        else:
            _by_frame.pop(generator, None)

    def _is_between_yields(self) -> bool:
        """A generator that has no caller is suspended. If its own task or thread runs on, that is at a `yield`."""
        if self._generator is None or self.heir():
            return False
        return self._generator.f_back is None

    def _doubt(self) -> None:
        self.call.note(Caveat.SHARED)
        flag(strangers_to(self.call))


_current: ContextVar[Scope | None] = ContextVar("turnmeter.scope", default=None)
_job: ContextVar[Job | None] = ContextVar("turnmeter.job", default=None)
_by_frame: dict[FrameType, Scope] = {}  # the open blocks of generators, by their own frames and those of their heirs


def in_force() -> Scope | None:
    """The scope of the code that is running.

    A context holds it, but a generator has no context of its own. Starlette runs each step of a plain one in a new
    context, which has lost the block that an earlier step opened. That block is found on the stack.
    """
    in_context = _current.get()
    if not _by_frame:
        return in_context
    on_the_stack = _nearest_on_the_stack()
    if on_the_stack is None:
        return in_context
    is_lost = in_context is None or on_the_stack.is_inside(in_context)
    return on_the_stack if is_lost else in_context


def _nearest_on_the_stack() -> Scope | None:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if scope := _by_frame.get(frame):
            return scope
        frame = frame.f_back
    return None


def enclosing() -> Invocation | None:
    scope = in_force()
    return scope.call if scope and scope.is_live else None


@contextmanager
def bound_to(scope: Scope | None) -> Iterator[None]:
    previous = _current.get()
    _current.set(scope)
    try:
        yield
    finally:
        if _current.get() is scope:
            _current.set(previous)


def carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with a scope of its own for each call. So a worker that runs it is no heir, and brings no doubt."""
    scope, call = in_force(), enclosing()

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
    _by_frame.clear()
    _current.set(None)


@contextmanager
def _working_for(call: Invocation) -> Iterator[None]:
    scope = Scope(call)
    scope.enter()
    try:
        yield
    finally:
        scope.leave()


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
