"""Requests that the tap can notice and not read, so that they make a record `partial` and not silently low."""

from collections.abc import Callable
from typing import Any
from weakref import WeakKeyDictionary

from .._attempt import Attempt, attempt_at, is_idle
from .._safety import harmless
from .._scopes import enclosing, in_force
from .base import Client, note_what_cannot_be_seen

_MODEL_SOCKETS = ("/realtime", "/responses", "BidiGenerateContent", "BidiGenerateContentConstrained")

# A socket may carry many messages a second. For each block, all of them count as one request with no figure.
_last_sender: WeakKeyDictionary[object, str] = WeakKeyDictionary()  # the block's key, by connection


class HttpClient(Client):
    """urllib, and any other client that is built on the standard library's. Its hook sees only the request's line."""

    def describe(
        self, connection: Any, method: str, url: str, *args: Any, **options: Any
    ) -> tuple[str, object, object]:
        return method, url, None

    def watch(self, attempt: Attempt, response: Any, options: dict[str, Any]) -> None:
        attempt.finish()


def messaging(path_of: Callable[[Any], str], send: Any) -> Any:
    """For a WebSocket. A limit does not hold a message back, as that would break the connection."""

    def hooked(connection: Any, *args: Any, **options: Any) -> Any:
        if not is_idle():
            _note_a_message(connection, harmless(path_of)(connection))
        return send(connection, *args, **options)

    return hooked


@harmless
def _note_a_message(connection: object, path: str | None) -> None:
    if path is None:
        note_what_cannot_be_seen()
        return
    if not path.endswith(_MODEL_SOCKETS):
        return
    scope = in_force()
    if scope and _last_sender.get(connection) == scope.call.key:
        return
    if attempt := attempt_at(path):
        _last_sender[connection] = attempt.call.key
        attempt.admit()
        attempt.finish()


def path_in_websockets(protocol: Any) -> str:
    if not hasattr(protocol, "uri"):  # websockets 14 and earlier
        return str(protocol.wsuri.path)
    return str(protocol.uri.path)


def path_in_aiohttp(connection: Any) -> str:
    return str(connection._response.url.path)


def starting_a_process(start: Any) -> Any:
    """For a child of `multiprocessing`. A command is not noted: tools run those all the time, and few call a model."""

    def hooked(*args: Any, **options: Any) -> Any:
        if enclosing():
            note_what_cannot_be_seen()
        return start(*args, **options)

    return hooked
