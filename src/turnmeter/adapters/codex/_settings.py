"""The model and the tier of each thread. No turn or usage event names either.

The response to `thread/start` has both, and `turn/start` can change them with no echo on a plain connection. So they
are known only from both sides of the wire, or from the `thread/settings/updated` of an experimental connection.
"""

from collections.abc import Callable
from typing import NamedTuple

from turnmeter.kit import Fields, Recent, dig, fields, text

CLIENT_METHODS = ("thread/start", "thread/resume", "thread/fork", "turn/start")


class Settings(NamedTuple):
    model: str | None = None
    tier: str | None = None


class _Override(NamedTuple):
    request_id: object
    model: str | None
    tiers: dict[str, str | None]


class ThreadSettings:
    def __init__(self, *, is_in_use: Callable[[str | None], bool]) -> None:
        self._hears_client = False
        self._current: Recent[str | None, Settings] = Recent(is_in_use=is_in_use)
        self._overrides: Recent[str | None, _Override] = Recent(is_in_use=is_in_use)  # Each waits for its turn.

    def on_request(self, method: str, request_id: object, params: Fields) -> None:
        self._hears_client = True
        if method == "turn/start":
            mode = dig(params, "collaborationMode", "settings")
            model = text(mode.get("model")) or text(params.get("model"))
            tiers = {name: text(params[name]) for name in ("serviceTier", "serviceTierForTurn") if name in params}
            self._overrides.put(text(params.get("threadId")), _Override(request_id, model, tiers))

    def on_response(self, response: Fields) -> None:
        result = fields(response.get("result"))
        if "model" in result:  # The response opens a thread, perhaps in a new process, so its old settings are void.
            thread_id = text(dig(result, "thread").get("id"))
            if self._hears_client:
                self.on_update(thread_id, result)
            else:  # An unheard `turn/start` may change them.
                self.on_update(thread_id, {})
        elif "error" in response:
            for thread_id, override in [*self._overrides.items()]:
                if override.request_id == response.get("id"):
                    del self._overrides[thread_id]

    def on_update(self, thread_id: str | None, settings: Fields) -> None:
        self._current.put(thread_id, Settings(text(settings.get("model")), text(settings.get("serviceTier"))))

    def forget_all(self) -> None:
        """A message was lost, and it may have changed any thread's settings."""
        self._current.clear()

    def for_turn(self, thread_id: str | None) -> Settings:
        """The settings of a turn that starts now. Its request changes the thread's, but for `serviceTierForTurn`."""
        settings = self._current.get(thread_id, Settings())
        override = self._overrides.pop(thread_id, None)
        if override is None:
            return settings
        model = override.model or settings.model
        tier = override.tiers.get("serviceTier", settings.tier)
        self._current.put(thread_id, Settings(model, tier))
        return Settings(model, override.tiers.get("serviceTierForTurn") or tier)
