"""Codex: the app-server protocol, `codex exec --json`, and the objects of `openai-codex`."""

from turnmeter import Adapter

from ._reader import CodexReader
from .usage import normalize

__all__: list[str] = []

ADAPTER = Adapter("codex", normalize, CodexReader)
