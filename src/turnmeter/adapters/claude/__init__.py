"""Claude Code: `--output-format stream-json` and `json`, and the messages of `claude-agent-sdk`."""

from turnmeter import Adapter

from ._reader import ClaudeReader
from .usage import normalize

__all__: list[str] = []

ADAPTER = Adapter("claude", normalize, ClaudeReader)
