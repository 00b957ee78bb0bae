"""Meter any runtime that calls model APIs from this process, at its HTTP client: `with invocation() as call:`.

Responses are read as the caller reads them. They are never changed, and no text or header is kept.

| Module                           | Its job                                                    |
|----------------------------------|------------------------------------------------------------|
| `_hooks`, `_clients`             | Every hook, and what is particular to each HTTP library    |
| `_endpoints`                     | Which requests are a model's                               |
| `_scopes`, `_threads`, `_queues` | Which block a request belongs to                           |
| `_frames`                        | What kind of code opens a block                            |
| `_attempt`                       | One request, from its sending to its last byte             |
| `_body`, `_answer`               | From a response's bytes to its usage, with no HTTP library |
| `_invocation`, `_limits`         | A block's record, and what holds its requests back         |
| `_safety`                        | What keeps the tap from harming the program                |
"""

import inspect
import sys
from collections.abc import Callable
from functools import partial
from types import FrameType, TracebackType
from typing import ParamSpec, TypeVar

from .._streams.meter import Meter
from .._values.records import Caveat, Outcome
from .._values.shapes import require_text
from ..budget import Budget
from . import _frames, _hooks, _scopes
from ._invocation import Invocation
from ._limits import Run, Stopped
from ._safety import outside_the_collector

__all__ = ["Stopped", "carry", "invocation"]

P = ParamSpec("P")
T = TypeVar("T")


def invocation(
    meter: Meter | Run | None = None,
    *,
    session_id: str | None = None,
    invocation_id: str | None = None,
    budget: Budget | None = None,
) -> "Block":
    """Count the model requests of a `with` or `async with` block, in its tasks and threads too.

    What the block gives has a `record` once the block has ended, even by an error. `meter` is a `Meter("http")` or a
    run of `Ledger.track("http")`. It and `budget` get the record. While the run is over its limit or the budget is
    used up, no request is sent, and the block then raises `Stopped`.

    A block inside another has a record of its own. It is bound by the outer block's limits, and counts against them.
    """
    if meter is not None and getattr(meter, "harness", None) != "http":
        raise TypeError(
            'meter must be a Meter("http"), or the run in `with ledger.track("http", ...) as run`; '
            "pass a Budget as budget="
        )
    if budget is not None and not isinstance(budget, Budget):
        raise TypeError(f"budget must be a Budget, not {type(budget).__name__}")
    require_text("session_id", session_id)
    require_text("invocation_id", invocation_id)
    return Block(partial(Invocation, meter=meter, budget=budget, session_id=session_id, invocation_id=invocation_id))


def carry(function: Callable[P, T]) -> Callable[P, T]:
    """`function`, plain or async, with its requests counted for the current block, whoever runs it and whenever.

    It is for a job that goes to a shared worker, and for work that goes on after the block.
    """
    if not callable(function):
        raise TypeError(f"carry takes a function, not a {type(function).__name__}: write carry(function)(arguments)")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError("carry cannot bind a generator: open the block inside the generator")
    return _scopes.carried(function)


class Block:
    """The context manager that `invocation` returns."""

    def __init__(self, begin: Callable[[Invocation | None], Invocation]) -> None:
        self._begin = begin
        self._scope: _scopes.Scope | None = None

    def __enter__(self) -> Invocation:
        return self._enter(sys._getframe(1))

    async def __aenter__(self) -> Invocation:
        return self._enter(sys._getframe(1))

    def _enter(self, caller: FrameType) -> Invocation:
        if self._scope:
            raise RuntimeError("this block has been entered already: call tap.invocation() for each invocation")
        opener = _frames.opener(caller)
        if _frames.is_a_pools_worker(opener):
            raise RuntimeError("a block in a plain `def` dependency would not reach its endpoint: use `async def`")
        _hooks.install()
        call = self._begin(_scopes.enclosing())
        generator = opener if _frames.is_a_generator(opener) else None
        self._scope = _scopes.Scope(call, generator)
        self._scope.enter()
        return call

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        assert self._scope
        call = self._scope.call
        self._scope.leave()
        outside_the_collector(partial(_end, call, _outcome(call, error)))
        # An SDK reports a request that was held back as an error of its own, and a framework may swallow that.
        is_interrupted = error is not None and not isinstance(error, Exception)
        if call.stopped_by and not is_interrupted and not isinstance(error, Stopped):
            raise Stopped(call.stopped_by) from error

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)


def _outcome(call: Invocation, error: BaseException | None) -> Outcome:
    if call.stopped_by or isinstance(error, Stopped):
        return Outcome.CANCELLED
    if error is None:
        return Outcome.COMPLETED
    if isinstance(error, Exception):
        return Outcome.FAILED
    return Outcome.CANCELLED


def _end(call: Invocation, outcome: Outcome) -> None:
    if _hooks.missing:  # Requests may have passed where a hook should be.
        call.note(Caveat.PARTIAL)
    call.end(outcome)
