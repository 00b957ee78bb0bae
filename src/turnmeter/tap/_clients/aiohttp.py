"""aiohttp, below the async sides of google-genai and LiteLLM. A request that is held back raises `Stopped`."""

from functools import partial
from typing import Any

from .._attempt import Attempt
from .base import Client

_READS = ("read", "readline", "readany", "readuntil", "readexactly", "readchunk")
_ITERATORS = ("iter_any", "iter_chunked", "iter_chunks")


class Aiohttp(Client):
    def describe(
        self, session: Any, method: str, str_or_url: object, *args: Any, **options: Any
    ) -> tuple[str, object, object]:
        return method, str_or_url, options.get("json") or options.get("data")

    def watch(self, attempt: Attempt, response: Any, options: dict[str, Any]) -> None:
        if not attempt.begin(response.status, response.headers):
            return
        response.content = _Content(response.content, attempt)
        attempt.finish_with(response.content)


class _Content:
    """Stands before a response's `StreamReader`, whose class has slots. One that is read otherwise is `partial`."""

    def __init__(self, content: Any, attempt: Attempt) -> None:
        self._content = content
        self._attempt = attempt

    def __getattr__(self, name: str) -> Any:
        if name in _ITERATORS:  # The reader's own iterators then read through this object.
            return partial(getattr(type(self._content), name), self)
        member = getattr(self._content, name)
        if name not in _READS:
            return member

        async def read(*args: Any, **options: Any) -> Any:
            result = await member(*args, **options)
            self._attempt.take(result[0] if name == "readchunk" else result)
            if self._content.at_eof():
                self._attempt.finish()
            return result

        return read

    def __aiter__(self) -> Any:
        return type(self._content).__aiter__(self)
