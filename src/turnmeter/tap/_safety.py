"""What keeps the tap from doing harm in the libraries that it hooks."""

import _thread
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import wraps
from typing import ParamSpec, TypeVar

logger = logging.getLogger("turnmeter")

P = ParamSpec("P")
T = TypeVar("T")

_collecting_thread: int | None = None


def harmless(function: Callable[P, T]) -> Callable[P, T | None]:
    """`function`, returning `None` where it would raise. Only the error's type is logged, as it may quote text."""

    @wraps(function)
    def guarded(*args: P.args, **kwargs: P.kwargs) -> T | None:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            logger.warning("tap: %s in %s was passed over", type(error).__name__, function.__qualname__)
            return None

    return guarded


def start_unseen_by_the_loop(generator: AsyncIterator[T]) -> Awaitable[T | None]:
    """The first item of a generator that the caller will close, or `None` if it has none.

    An event loop closes every generator whose start it saw, and it is an error for two to close one at once.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda generator: None)
    try:
        return anext(generator, None)
    finally:
        sys.set_asyncgen_hooks(*hooks)


def outside_the_collector(action: Callable[[], object]) -> None:
    """The garbage collector may close a stream at any point, also under a meter's lock. A new thread can wait."""
    if _collecting_thread == _thread.get_ident():
        _thread.start_new_thread(action, ())  # A `Thread` would take locks to start.
    else:
        action()


def on_collection(phase: str, info: object) -> None:
    """The garbage collector's callback."""
    global _collecting_thread
    _collecting_thread = _thread.get_ident() if phase == "start" else None
