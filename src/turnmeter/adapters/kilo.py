"""Kilo: `kilo run --format json`, and the events of `kilo serve`. Observed in 7.7.9.

It is a fork of OpenCode, whose reader reads it. It adds a `sync` event that repeats each of the others, a
`session.turn.open` and `.close` around a prompt, and `metrics` in a step. Only those tell the two apart.
"""

from turnmeter import Adapter, SessionAccount, TokenUsage, get_adapter
from turnmeter.kit import Fields, dig, fields

__all__: list[str] = []

_OPENCODE = get_adapter("opencode")


class KiloReader(_OPENCODE.reader):  # type: ignore[name-defined, misc]
    @staticmethod
    def recognizes(message: Fields) -> bool:
        event = fields(message.get("payload")) or message
        if event.get("type") == "step_finish":
            return "metrics" in dig(event, "part")
        return event.get("type") in ("session.turn.open", "session.turn.close") or "syncEvent" in event

    def read_step(self, account: SessionAccount, step: Fields) -> TokenUsage | None:
        """`reasoning` is 0 too where Kilo does not look for it, as on Anthropic's API."""
        tokens: TokenUsage | None = super().read_step(account, step)
        if tokens is None or tokens.reasoning:
            return tokens
        return tokens.model_copy(update={"reasoning": None})


ADAPTER = Adapter("kilo", _OPENCODE.normalize, KiloReader)
