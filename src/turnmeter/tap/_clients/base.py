"""How a library's requests are followed. A hook passes its arguments on as they came, whatever they are."""

import json
from abc import ABC, abstractmethod
from typing import Any
from weakref import WeakKeyDictionary

from ..._values.records import Caveat
from .._attempt import Attempt, attempt_at, being_sent, is_idle
from .._endpoints import is_a_model_request
from .._limits import Stopped
from .._safety import harmless, logger

# A request that is held back gets a response, since the SDKs retry on any exception, and none on this status.
HELD_BACK_STATUS = 402
HELD_BACK_HEADERS = {"content-type": "application/json", "x-should-retry": "false"}

unread: WeakKeyDictionary[object, Attempt] = WeakKeyDictionary()  # by response, which itself is left as it is


class Client(ABC):
    """One library. Each method is given the arguments of the library's own method that sends."""

    @abstractmethod
    def describe(self, *args: Any, **options: Any) -> tuple[str, object, object]:
        """The request's method, URL and body."""

    @abstractmethod
    def watch(self, attempt: Attempt, response: Any, options: dict[str, Any]) -> None:
        """Have the attempt read what the caller has read of the response, and what it will."""

    def made_up_response(self, reply: bytes, /, *args: Any, **options: Any) -> Any:
        """The response to a request that is held back, or `None` if the library's responses cannot be made up."""
        return None

    def sending(self, send: Any) -> Any:
        def hooked(*args: Any, **options: Any) -> Any:
            attempt = self._attempt(args, options)
            if attempt is None:
                return send(*args, **options)
            harmless(attempt.call.limits.refresh_from_a_thread)()
            if reason := attempt.call.hold_back():
                return self._refuse(reason, args, options)
            with attempt.sending():
                response = send(*args, **options)
            self._follow(attempt, response, options)
            return response

        return hooked

    def sending_async(self, send: Any) -> Any:
        async def hooked(*args: Any, **options: Any) -> Any:
            attempt = self._attempt(args, options)
            if attempt is None:
                return await send(*args, **options)
            await attempt.call.limits.refresh()
            if reason := attempt.call.hold_back():
                return self._refuse(reason, args, options)
            with attempt.sending():
                response = await send(*args, **options)
            self._follow(attempt, response, options)
            return response

        return hooked

    def _attempt(self, args: tuple[Any, ...], options: dict[str, Any]) -> Attempt | None:
        """The attempt that is about to be made, if this is a model request for some invocation."""
        if is_idle():
            return None
        try:
            method, url, body = self.describe(*args, **options)
            path = str(url).partition("?")[0]
            if is_a_model_request(method, path, body):
                return attempt_at(path)
        except Exception as error:
            logger.warning("tap: a request of %s cannot be read (%s)", type(self).__name__, type(error).__name__)
            note_what_cannot_be_seen()
        return None

    def _refuse(self, reason: str, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        error = {"message": reason, "error": {"type": "billing_error", "message": reason}}
        response = harmless(self.made_up_response)(json.dumps(error).encode(), *args, **options)
        if response is None:
            raise Stopped(reason)
        return response

    def _follow(self, attempt: Attempt, response: Any, options: dict[str, Any]) -> None:
        try:
            self.watch(attempt, response, options)
        except Exception as error:
            logger.warning("tap: a response of %s cannot be read (%s)", type(self).__name__, type(error).__name__)
            attempt.finish()


def read_later(attempt: Attempt, response: object) -> None:
    unread[response] = attempt
    attempt.finish_with(response)


def iterating(iterate: Any) -> Any:
    """For a response's method that gives the rest of its body in pieces."""

    def hooked(response: object, *args: Any, **options: Any) -> Any:
        chunks = iterate(response, *args, **options)
        attempt = unread.pop(response, None) if unread else None
        if attempt is None:
            return chunks
        if hasattr(chunks, "__aiter__"):
            return attempt.through_async(chunks)
        return attempt.through(chunks)

    return hooked


def trying(send: Any) -> Any:
    """For the method that makes one try on the wire, beneath a transport or a middleware that retries."""

    def hooked(*args: Any, **options: Any) -> Any:
        attempt = being_sent()
        if attempt is None:
            return send(*args, **options)
        try:
            response = send(*args, **options)
        except BaseException as error:
            attempt.note_a_try(error)
            raise
        attempt.note_a_try(response)
        return response

    return hooked


def trying_async(send: Any) -> Any:
    async def hooked(*args: Any, **options: Any) -> Any:
        attempt = being_sent()
        if attempt is None:
            return await send(*args, **options)
        try:
            response = await send(*args, **options)
        except BaseException as error:
            attempt.note_a_try(error)
            raise
        attempt.note_a_try(response)
        return response

    return hooked


@harmless
def note_what_cannot_be_seen() -> None:
    """Something has happened that may or may not be a model request."""
    if attempt := attempt_at(""):
        attempt.call.note(Caveat.PARTIAL)
