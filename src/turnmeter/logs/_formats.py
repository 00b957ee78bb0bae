"""The formats of logs. A new one needs a module, and a place in this list."""

from typing import Any

from . import _claude, _codex
from ._format import LogFormat

FORMATS: tuple[LogFormat[Any], ...] = (_claude.FORMAT, _codex.FORMAT)
