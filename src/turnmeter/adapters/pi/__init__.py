"""Pi: `--mode json` and `--mode rpc`, which print the same events."""

from turnmeter import Adapter

from ._reader import PiReader
from .usage import normalize

__all__: list[str] = []

ADAPTER = Adapter("pi", normalize, PiReader)
