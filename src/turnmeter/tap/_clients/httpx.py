"""httpx and httpx2, below most SDKs. `iter_bytes` is below every way to read a response but the raw one."""

import sys
from typing import Any

from .._attempt import Attempt
from .base import HELD_BACK_HEADERS, HELD_BACK_STATUS, Client, read_later


class Httpx(Client):
    def __init__(self, library: str) -> None:
        self._library = library

    def describe(self, client: Any, request: Any, *args: Any, **options: Any) -> tuple[str, object, object]:
        try:
            body = request.content
        except sys.modules[self._library].RequestNotRead:  # The body is a stream.
            body = None
        return request.method, request.url.path, body

    def watch(self, attempt: Attempt, response: Any, options: dict[str, Any]) -> None:
        if not attempt.begin(response.status_code, response.headers):
            return
        if response.is_closed:
            attempt.take(response.content)
            attempt.finish()
        else:
            read_later(attempt, response)

    def made_up_response(self, reply: bytes, /, client: Any, request: Any, *args: Any, **options: Any) -> Any:
        library = sys.modules[self._library]
        return library.Response(HELD_BACK_STATUS, headers=HELD_BACK_HEADERS, content=reply, request=request)
