"""The formats of logs. A new one needs a module, and a place in this list."""

from typing import Any

from . import _claude, _codex, _copilot, _gemini_cli, _opencode, _pi, _qwen
from ._format import LogFormat

FORMATS: tuple[LogFormat[Any], ...] = (
    _qwen.FORMAT,  # before Claude Code, whose lines it imitates
    _claude.FORMAT,
    _codex.FORMAT,
    _opencode.FORMAT,
    _pi.FORMAT,
    _copilot.FORMAT,
    _gemini_cli.FORMAT,
)
