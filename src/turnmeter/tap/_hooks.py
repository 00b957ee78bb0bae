"""Every hook. A library is hooked when a block begins or, if the program imports it later, as it is imported."""

import gc
import inspect
import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _queues, _threads
from ._clients import unread, urllib3
from ._clients.aiohttp import Aiohttp
from ._clients.base import iterating, trying, trying_async
from ._clients.httpx import Httpx
from ._safety import logger, on_collection
from ._scopes import leave_all_to_the_parent

Hooks = dict[str, Callable[[Any], Any]]  # for each `Class.method`, a function from the method to its hook


def _of_httpx(library: str) -> Hooks:
    return {
        "Client.send": Httpx(library).sending,
        "AsyncClient.send": Httpx(library).sending_async,
        "Response.iter_bytes": iterating,
        "Response.aiter_bytes": iterating,
    }


_OF_HTTPCORE: Hooks = {
    "ConnectionPool.handle_request": trying,
    "AsyncConnectionPool.handle_async_request": trying_async,
}

HOOKS: dict[str, Hooks] = {
    "httpx": _of_httpx("httpx"),
    "httpx2": _of_httpx("httpx2"),
    "httpcore": _OF_HTTPCORE,
    "httpcore2": _OF_HTTPCORE,
    "aiohttp": {
        "ClientSession._request": Aiohttp().sending_async,
        "ClientResponse.start": trying_async,
        "ClientWebSocketResponse.send_str": partial(unread.messaging, unread.path_in_aiohttp),
    },
    "urllib3": {
        "HTTPConnectionPool.urlopen": urllib3.Urllib3().sending,
        "HTTPConnectionPool._make_request": trying,
        "HTTPResponse.stream": iterating,
        "HTTPResponse.read": urllib3.reading,
    },
    "http.client": {"HTTPConnection.putrequest": unread.HttpClient().sending},
    "websockets.client": {"ClientProtocol.send_text": partial(unread.messaging, unread.path_in_websockets)},
    "multiprocessing.process": {"BaseProcess.start": unread.starting_a_process},
    "threading": {"Thread.start": _threads.starting_a_thread},
    "concurrent.futures.thread": {"ThreadPoolExecutor.submit": _threads.submitting_a_job},
    "queue": {"Queue.put": _queues.putting, "Queue.get": _queues.getting},
    "asyncio": {"Queue.put_nowait": _queues.putting, "Queue.get_nowait": _queues.getting},
}
_OPTIONAL = ("queue", "asyncio")  # No request is missed without these, and gevent's queues cannot be hooked.

missing: set[str] = set()  # the hooks that could not be put in a library that the program has imported

_first_block = threading.Lock()  # It is taken once, and never released.


def install() -> None:
    """Each block makes sure of the hooks, since a test's patch may have taken one away."""
    if _first_block.acquire(blocking=False):
        gc.callbacks.append(on_collection)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=leave_all_to_the_parent)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
    for library in HOOKS:
        if sys.modules.get(library):
            _hook_library(library)


def _hook_library(library: str) -> None:
    for name, make_hook in HOOKS[library].items():
        try:
            _hook(library, name, make_hook)
        except Exception as error:
            _note_missing(library, name, error)
        else:
            missing.discard(f"{library}.{name}")


def _hook(library: str, name: str, make_hook: Callable[[Any], Any]) -> None:
    class_name, _, method_name = name.partition(".")
    module = sys.modules[library]
    if not hasattr(module, class_name):
        module = import_module(library)  # This waits, if another thread is still importing it.
    owner = getattr(module, class_name)
    method = getattr(owner, method_name)
    if hasattr(method, "_turnmeter"):
        return
    hook = wraps(method)(make_hook(method))
    vars(hook).update(_turnmeter=True, __signature__=inspect.signature(method))  # respx reads the signature.
    setattr(owner, method_name, hook)


def _note_missing(library: str, name: str, error: Exception) -> None:
    hook = f"{library}.{name}"
    if library in _OPTIONAL or hook in missing:
        return
    missing.add(hook)
    logger.warning("tap: %s cannot be hooked (%s), so records are partial", hook, type(error).__name__)


class _Finder:
    """Has a library hooked as it is imported. To import them all at once would hold the first block up."""

    def __init__(self) -> None:
        self._searching: set[tuple[int, str]] = set()  # Another tool's finder may ask this one again.

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        search = (threading.get_ident(), name)
        if name not in HOOKS or search in self._searching:
            return None
        self._searching.add(search)
        try:
            specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if hasattr(finder, "find_spec"))
            spec = next(filter(None, specs), None)
        finally:
            self._searching.discard(search)
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, name)  # type: ignore[assignment]
        return spec


class _Loader:
    def __init__(self, loader: Any, library: str) -> None:
        self._loader = loader
        self._library = library

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = self._loader  # The module is left as if it had been imported without the tap.
        module.__loader__ = self._loader
        self._loader.exec_module(module)
        if self._library in sys.modules:
            _hook_library(self._library)


_finder = _Finder()
