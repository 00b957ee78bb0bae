"""One model request, from its sending to the last byte that the caller reads. Nothing here raises into the caller.

From its admission, a request makes its record `partial` until it is refused or has reported in full. So whatever goes
wrong on the way, in the request or in the tap, leaves a caveat.
"""

import weakref
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import aclosing, contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import uuid4

from .._values.records import Caveat
from . import _queues, _scopes
from ._answer import Answer, Report
from ._body import Body
from ._endpoints import model_in
from ._invocation import Invocation, unended
from ._safety import harmless, outside_the_collector, start_unseen_by_the_loop

_MAY_BE_BILLED = (408, 499, 502, 504, 520, 524)  # Something in between gave up, and the model may have gone on.
_NEVER_SENT = {  # the names of errors' classes
    *("ConnectError", "ConnectTimeout", "PoolTimeout", "ProxyError", "UnsupportedProtocol"),  # httpx and httpcore
    *("ConnectTimeoutError", "EmptyPoolError"),  # urllib3
    *("ClientConnectorError", "ConnectionTimeoutError", "InvalidURL"),  # aiohttp
}

_sending: ContextVar["Attempt | None"] = ContextVar("turnmeter.sending", default=None)


class Attempt:
    def __init__(self, call: Invocation, path: str, *, may_be_anothers: bool) -> None:
        self.call = call
        self.is_being_sent = False
        self._id = uuid4().hex
        self._may_be_anothers = may_be_anothers
        self._answer = Answer(model_in(path))
        self._body: Body | None = None
        self._counted: Report | None = None  # the last report that its record took
        self._last_try_was_refused = False
        self._has_finished = False

    # Sending

    @harmless
    def admit(self) -> None:
        self.call = self.call.take(self._id, self._report_what_was_read)
        if self._may_be_anothers:
            self.call.note(Caveat.SHARED)

    @contextmanager
    def sending(self) -> Iterator[None]:
        """Admit the request, and follow it until its response begins."""
        self.admit()
        self.is_being_sent = True
        token = _sending.set(self)
        try:
            yield
        except BaseException as error:
            is_unbilled = self._last_try_was_refused or _was_never_sent(error)
            outside_the_collector(self._refuse if is_unbilled else self.finish)
            raise
        finally:
            self.is_being_sent = False
            if _sending.get() is self:  # A coroutine may be closed in another context.
                _sending.reset(token)

    @harmless
    def note_a_try(self, outcome: Any) -> None:
        """Take the response or the error of one try on the wire. A transport may retry beneath the hook that counts."""
        if isinstance(outcome, BaseException):
            has_failed, is_lost = True, not _was_never_sent(outcome)
        else:
            has_failed, is_lost = outcome.status >= 400, outcome.status in _MAY_BE_BILLED
        self._last_try_was_refused = has_failed and not is_lost
        if is_lost:
            outside_the_collector(self._note_a_lost_try)

    # Reading

    def begin(self, status: int, headers: Mapping[str, str]) -> bool:
        """Take the head of the response, and return whether its body is worth reading."""
        if status < 300:
            self._body = Body(headers.get("content-type", ""))
            self._answer.read_headers(headers)
            return True
        if status in _MAY_BE_BILLED:
            self.finish()
        else:
            self._refuse()
        return False

    def finish_with(self, response: object) -> None:
        """A response that the caller drops will be read no further."""
        weakref.finalize(response, self._finish_from_anywhere).atexit = False

    @harmless
    def take(self, chunk: bytes) -> None:
        if self._body is None:
            return
        for event in self._body.take(chunk):
            self._answer.read(event)
            if self._answer.is_final or self._counted is None:
                self._report()

    def through(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            for chunk in chunks:
                self.take(chunk)
                yield chunk
        finally:
            self._finish_from_anywhere()

    async def through_async(self, chunks: AsyncGenerator[bytes, None]) -> AsyncGenerator[bytes, None]:
        try:
            async with aclosing(chunks):
                chunk = await start_unseen_by_the_loop(chunks)
                while chunk is not None:
                    self.take(chunk)
                    yield chunk
                    chunk = await anext(chunks, None)
        finally:
            self._finish_from_anywhere()

    # The end

    @harmless
    def finish(self) -> None:
        """No more will be read."""
        if self._has_finished:
            return
        self._report_what_was_read()
        if self._has_counted_figures():
            self.call.blind_requests = 0
        else:
            self.call.blind_requests += 1
        self._let_go()

    def _finish_from_anywhere(self) -> None:
        if not self._has_finished:
            outside_the_collector(self.finish)

    @harmless
    def _refuse(self) -> None:
        self.call.refuse(self._id)
        self._let_go()

    @harmless
    def _note_a_lost_try(self) -> None:
        self.call.note(Caveat.PARTIAL)

    def _let_go(self) -> None:
        self._has_finished = True
        self._body = None
        self.call.let_go(self._id)

    @harmless
    def _report_what_was_read(self) -> None:
        if body := self._body:
            for event in body.rest():
                self._answer.read(event)
        self._report()

    def _report(self) -> None:
        report = self._answer.report()
        if report == self._counted:
            return
        if self.call.report(self._id, report):
            self._counted = report
        elif report.has_figures and not self._has_counted_figures():
            self.admit()  # Its block has ended with none of it, so it gets a record of its own.
            self.call.report(self._id, report)
            self._counted = report

    def _has_counted_figures(self) -> bool:
        return self._counted is not None and self._counted.has_figures


def is_idle() -> bool:
    """Whether a request that is sent now is none of the tap's business, whatever it is."""
    if not unended and _scopes.in_force() is None:
        return True
    return being_sent() is not None  # One library may send through another, and the outermost counts.


def being_sent() -> Attempt | None:
    attempt = _sending.get()
    return attempt if attempt and attempt.is_being_sent else None  # A task may have inherited it.


def attempt_at(path: str) -> Attempt | None:
    """The attempt for a model request that is about to be sent, if it is for some invocation."""
    scope = _scopes.in_force()
    if scope is None:
        _scopes.flag(_scopes.strangers_to(None))
        return None
    may_be_anothers = scope.note_a_request() or _queues.may_run_anothers_job(scope)
    return Attempt(scope.call, path, may_be_anothers=may_be_anothers)


def _was_never_sent(error: BaseException) -> bool:
    reason = getattr(error, "reason", None)  # urllib3 wraps the error.
    cause = reason if isinstance(reason, BaseException) else error
    return any(kind.__name__ in _NEVER_SENT for kind in type(cause).__mro__)
