"""Copilot CLI's `events.jsonl`. Observed in 1.0.60 and 1.0.102.

It has the stream's lasting events, but nothing that ends a prompt. Each request is a `session.usage_record`, subagents'
too, and a compaction has its usage in its end. A fork starts with copies that are older than its `startTime`.

1.0.60 has no `usage_record`. Its prompts have no figures, and each process's `session.shutdown` has their sum.
"""

import os
import re
from collections.abc import Iterator
from itertools import count

from turnmeter import Caveat, InvocationUsage, Outcome, TokenUsage
from turnmeter.adapters.copilot import normalize
from turnmeter.kit import Fields, as_time, dig, readable, text, token_steps

from ._files import Unreadable, head
from ._format import Log, LogFormat, folder_from
from ._prompts import Prompt, Prompts, by_session, each_once

_FOLDER = "session-state"
_OF_A_REQUEST = ("assistant.turn_start", "assistant.message", "session.usage_record", "session.error", "abort")
_NOISE = re.compile(rb'\{"type": ?"(?:tool|permission|model|system|hook)\.')


def _identify(path: str) -> Log | None:
    """A stream that was saved under this name has the same events, and `ephemeral` ones too."""
    first, *rest = [*head(path)] or [None]
    is_in_a_home = os.path.basename(os.path.dirname(os.path.dirname(os.path.abspath(path)))) == _FOLDER
    if first and first.get("type") == "session.start" and not any(event and event.get("ephemeral") for event in rest):
        start = dig(first, "data")
        return Log(path, text(start.get("sessionId")) or path, text(start.get("startTime")) or "")
    if is_in_a_home and (first or rest):
        raise Unreadable("its first line, which names the session, is missing")
    return None


class _Session:
    def __init__(self, log: Log) -> None:
        self.prompts = Prompts("copilot", log.session)
        self._launchers: dict[str, Prompt] = {}  # the prompt that started each subagent
        self.compacting: Prompt | None = None
        self._requests: dict[str | None, str] = {}  # the one that each agent has begun
        self._serial = count()
        self._has_usage_records = False
        self._summed: dict[str, TokenUsage] = {}  # at the last shutdown

    def read(self, event: Fields) -> None:
        kind, data, agent = event.get("type"), dig(event, "data"), text(event.get("agentId"))
        at, event_id = as_time(event.get("timestamp")), text(event.get("id"))
        steers = data.get("delivery") == "steering" or data.get("isAutopilotContinuation")
        if kind == "user.message" and not (agent or steers):
            self.prompts.start(at, event_id)
        elif kind == "session.compaction_start":
            is_manual = data.get("trigger", "manual") == "manual" and not agent
            self.compacting = self.prompts.start(at, event_id) if is_manual else self._owner(agent, event)
        elif kind == "session.compaction_complete":
            self._on_compaction(self.compacting or self.prompts.latest(at), dig(data, "compactionTokensUsed"))
        elif kind == "session.shutdown" and not self._has_usage_records:
            self._on_old_shutdown(event)
        elif kind in _OF_A_REQUEST:
            self._on_request(self._owner(agent, event), kind, data, agent)

    def _owner(self, agent: str | None, event: Fields) -> Prompt:
        latest = self.prompts.latest(None if agent else as_time(event.get("timestamp")))
        return self._launchers.setdefault(agent, latest) if agent else latest

    def _on_request(self, prompt: Prompt, kind: object, data: Fields, agent: str | None) -> None:
        if kind == "assistant.turn_start":
            self._requests[agent] = request_id = f"turn {next(self._serial)}"
            prompt.expect(request_id)
            prompt.is_waiting |= not agent
        elif kind == "assistant.message" and not agent:
            prompt.is_waiting = False
        elif kind == "session.usage_record":
            self._has_usage_records = True
            usage, began = dig(data, "usage"), self._requests.pop(agent, None)
            prompt.add(prompt.read_tokens(normalize, usage), model=text(usage.get("model")), request_id=began)
        elif kind == "session.error":
            prompt.outcome, prompt.is_waiting = Outcome.FAILED, False
            if data.get("statusCode"):
                prompt.refuse(self._requests.pop(agent, None))
        elif kind == "abort":
            prompt.outcome, prompt.is_waiting = Outcome.CANCELLED, True

    def _on_compaction(self, prompt: Prompt, used: Fields) -> None:
        self.compacting = None
        tokens, model = prompt.read_tokens(normalize, used or None), text(used.get("model"))
        if not self._has_usage_records:  # the shutdown's sum may hold it
            prompt.note(Caveat.PARTIAL)
        elif used.get("requestCount") == 1:
            prompt.add(tokens, model=model)
        else:
            prompt.add_sum(tokens, model=model)

    def _on_old_shutdown(self, event: Fields) -> None:
        """Whether these totals go on after a resume is not known for every version, so they are `approximate`."""
        rows = dig(event, "data", "modelMetrics").items()
        totals = {model: tokens for model, row in rows if (tokens := readable(normalize, dig(row, "usage")))}
        steps, self._summed = token_steps(self._summed, totals) or totals, totals
        if any(tokens.total for tokens in steps.values()):
            process = self.prompts.start(as_time(event.get("timestamp")), text(event.get("id")), unprompted=True)
            process.note(Caveat.APPROXIMATE, "tokens")
            for model, tokens in steps.items():
                process.add_sum(tokens, model=model)


def _read_file(log: Log) -> Iterator[InvocationUsage]:
    session = _Session(log)
    for event in session.prompts.entries(log.path, _NOISE.match):
        if event.get("type") == "session.start":
            session.prompts.project = text(dig(event, "data", "context").get("cwd"))
        elif (text(event.get("timestamp")) or log.began) >= log.began:
            session.read(event)
    if session.compacting:
        session.compacting.note(Caveat.PARTIAL)
    return session.prompts.records()


FORMAT: LogFormat[Log] = LogFormat(
    harness="copilot",
    home=lambda: folder_from("COPILOT_HOME", "~/.copilot"),
    folders=(_FOLDER,),
    names=re.compile(r"events\.jsonl(\.gz|\.zst)?$"),
    identify_named=_identify,
    sessions=by_session,
    read=each_once(_read_file),
)
