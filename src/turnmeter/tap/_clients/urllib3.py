"""urllib3, below boto3 and requests. A response that is read in another way than `stream` or `read` is `partial`."""

import io
import sys
from typing import Any

from .._attempt import Attempt
from .._safety import harmless
from .base import HELD_BACK_HEADERS, HELD_BACK_STATUS, Client, read_later, unread


class Urllib3(Client):
    def describe(
        self, pool: Any, method: str, url: str, body: object = None, *args: Any, **options: Any
    ) -> tuple[str, object, object]:
        return method, url, body

    def watch(self, attempt: Attempt, response: Any, options: dict[str, Any]) -> None:
        if not attempt.begin(response.status, response.headers):
            return
        if _is_preloaded(options):
            attempt.take(response.data)
            attempt.finish()
        else:
            read_later(attempt, response)

    def made_up_response(self, reply: bytes, /, *args: Any, **options: Any) -> Any:
        response = sys.modules["urllib3"].HTTPResponse
        return response(io.BytesIO(reply), HELD_BACK_HEADERS, HELD_BACK_STATUS, preload_content=_is_preloaded(options))


def _is_preloaded(options: dict[str, Any]) -> bool:
    return bool(options.get("preload_content", True))


def reading(read: Any) -> Any:
    def hooked(response: Any, *args: Any, **options: Any) -> Any:
        chunk = read(response, *args, **options)
        if unread and (attempt := unread.get(response)):
            _take(attempt, chunk, *args, **options)
        return chunk

    return hooked


@harmless
def _take(attempt: Attempt, chunk: bytes | None, amt: int | None = None, *args: Any, **options: Any) -> None:
    if chunk:
        attempt.take(chunk)
    has_asked_for_all = amt is None or amt < 0
    has_found_no_more = amt != 0 and not chunk
    if has_asked_for_all or has_found_no_more:
        attempt.finish()
