"""What keeps the tap from doing harm in the libraries that it hooks."""

import _thread
import logging
from collections.abc import Callable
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
