"""OpenCode: `opencode run --format json`, and the events of `opencode serve`."""

from turnmeter import Adapter

from ._reader import OpenCodeReader
from .usage import normalize

__all__: list[str] = []

ADAPTER = Adapter("opencode", normalize, OpenCodeReader)
