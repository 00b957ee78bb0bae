"""The few threads behind all of a ledger's runs. They start when there is work, and end when there is none."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar
from weakref import WeakSet

T = TypeVar("T")

_THREADS = 4
_IDLE = 5.0  # seconds for which a thread waits for more work
LONGEST_TICK = 1.0


class Workers:
    """A tenant's jobs run one by one and in order, so a tenant whose lock is held takes up only one thread."""

    def __init__(self) -> None:
        self._lock = threading.Condition()
        self._jobs: dict[str, deque[tuple[Callable[[], Any], Future[Any]]]] = {}  # of tenants waiting or being served
        self._waiting: deque[str] = deque()
        self._threads: set[threading.Thread] = set()
        self._is_closing = False

    def submit(self, tenant: str, work: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        with self._lock:
            if tenant not in self._jobs:
                self._jobs[tenant] = deque()
                self._waiting.append(tenant)
                self._lock.notify()
            self._jobs[tenant].append((work, future))
            if len(self._threads) < min(len(self._jobs), _THREADS):
                self._threads.add(_started(self._serve))
        return future

    def close(self) -> None:
        """Wait for the jobs, and end the threads."""
        with self._lock:
            self._is_closing = True
            self._lock.notify_all()
            threads = [*self._threads]
        for thread in threads:
            thread.join()
        self._is_closing = False

    def _serve(self) -> None:
        while (tenant := self._next_tenant()) is not None:
            _do(*self._jobs[tenant].popleft())
            with self._lock:
                if self._jobs[tenant]:
                    self._waiting.append(tenant)
                else:
                    del self._jobs[tenant]

    def _next_tenant(self) -> str | None:
        with self._lock:
            self._lock.wait_for(lambda: self._waiting or self._is_closing, _IDLE)
            if self._waiting:
                return self._waiting.popleft()
            self._threads.remove(threading.current_thread())
            return None


class Ticking(Protocol):
    def _tick(self) -> float:
        """Do what is due, without blocking. Return the seconds until the next call."""


class Timer:
    """It holds what it watches weakly, so that the lease of a run that nobody can leave any more lapses."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._watched: WeakSet[Ticking] = WeakSet()
        self._thread: threading.Thread | None = None
        self._alarm = threading.Event()

    def watch(self, ticking: Ticking, *, is_urgent: bool = False) -> None:
        """Its first tick comes within `LONGEST_TICK`, or at once if it `is_urgent`."""
        with self._lock:
            self._watched.add(ticking)
            if self._thread is None:
                self._thread = _started(self._keep_time)
        if is_urgent:
            self._alarm.set()

    def forget(self, ticking: Ticking) -> None:
        with self._lock:
            self._watched.discard(ticking)

    def close(self) -> None:
        """End the thread, unless a run is still in its block and needs its lease."""
        with self._lock:
            thread = None if self._watched else self._thread
        self._alarm.set()
        if thread:
            thread.join(LONGEST_TICK)

    def _keep_time(self) -> None:
        while (pause := self._tick_all()) is not None:
            self._alarm.wait(pause)

    def _tick_all(self) -> float | None:
        self._alarm.clear()
        with self._lock:
            watched = [*self._watched]
            if not watched:
                self._thread = None
                return None
        return min(LONGEST_TICK, *(ticking._tick() for ticking in watched))


def _started(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name="turnmeter", daemon=True)
    thread.start()
    return thread


def _do(work: Callable[[], Any], future: Future[Any]) -> None:
    if not future.set_running_or_notify_cancel():
        return
    try:
        future.set_result(work())
    except BaseException as error:
        future.set_exception(error)
