"""A thread or a pool's job follows the block that starts it. Many frameworks make requests in threads of their own."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from ._scopes import Scope, bound_to, in_force


def starting_a_thread(start: Any) -> Any:
    def hooked(thread: threading.Thread, *args: Any, **options: Any) -> Any:
        if scope := in_force():
            _bind(thread, scope)
        return start(thread, *args, **options)

    return hooked


def _bind(thread: threading.Thread, scope: Scope) -> None:
    run = thread.run

    def run_as_an_heir() -> None:
        vars(thread).pop("run", None)
        scope.run_an_heir(run)

    vars(thread)["run"] = run_as_an_heir


def submitting_a_job(submit: Any) -> Any:
    def hooked(pool: Any, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        scope = in_force()
        pickles_its_jobs = type(pool).__name__ == "InterpreterPoolExecutor"
        if scope is None or pickles_its_jobs:
            return submit(pool, function, *args, **options)
        with bound_to(None):  # The job is this block's, and a thread that the pool starts for it is not.
            return submit(pool, partial(scope.run_an_heir, function), *args, **options)

    return hooked
