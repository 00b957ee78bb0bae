"""What the call stack tells of the code that opens a block."""

import inspect
from types import FrameType

_ENTERING = ("__enter__", "__aenter__", "enter_context", "enter_async_context")


def opener(frame: FrameType) -> FrameType:
    """The frame whose `with` statement opens a block, which it may do through context managers of its own."""
    while frame.f_back and _is_part_of_a_context_manager(frame, frame.f_back):
        frame = frame.f_back
    return frame


def is_a_generator(frame: FrameType) -> bool:
    return bool(frame.f_code.co_flags & (inspect.CO_GENERATOR | inspect.CO_ASYNC_GENERATOR))


def is_a_pools_worker(frame: FrameType) -> bool:
    """FastAPI enters a plain `def` dependency as a job of anyio's pool, and that job's context is then thrown away."""
    return _module(frame).startswith("anyio._backends.")


def _is_part_of_a_context_manager(frame: FrameType, caller: FrameType) -> bool:
    if frame.f_code.co_name in _ENTERING:
        return True
    return is_a_generator(frame) and _module(caller) == "contextlib"


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
