"""Noticing a count of tokens that a newer version has added, and that an adapter would otherwise take for nothing."""

import logging
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

from .shapes import fields

logger = logging.getLogger("turnmeter")

F = TypeVar("F", bound=Callable[..., Any])

_DEEPEST = 3  # levels of a usage object, which also ends the search in one that holds itself
_LIMIT_OR_TIMING = re.compile(r"^max|[lL]imit|(?:Ms|_ms)$")


def knows(*names: str) -> Callable[[F], F]:
    """Decorate a `normalize` with the names of the counts that it reads, and of those that it may leave out."""

    def decorate(normalize: F) -> F:
        vars(normalize)["known_counts"] = frozenset(names)
        return normalize

    return decorate


def has_unknown_count(normalize: Callable[..., object], usage: object) -> bool:
    """Whether `usage` has tokens under a name that `normalize` does not know. A warning names it, the first time."""
    known = getattr(normalize, "known_counts", None)
    if known is None:
        return False
    name = _first_unknown(usage, known, _DEEPEST)
    if name is None:
        return False
    _warn_once(name)
    return True


def _first_unknown(usage: object, known: frozenset[str], levels: int) -> str | None:
    for name, value in fields(usage).items():
        if not value or isinstance(value, str | list | bool):
            continue
        if isinstance(value, int | float):
            if name not in known and _is_a_count(str(name), value):
                return str(name)
        elif levels > 1 and (nested := _first_unknown(value, known, levels - 1)):
            return nested
    return None


def _is_a_count(name: str, value: float) -> bool:
    """A gateway or a queue may rewrite an integer as a whole float."""
    if "token" not in name.lower() or _LIMIT_OR_TIMING.search(name):
        return False
    return isinstance(value, int) or value.is_integer()


@lru_cache(maxsize=64)
def _warn_once(name: str) -> None:
    logger.warning("usage has the unknown count %.60r, so its tokens are approximate: upgrade turnmeter", name)
