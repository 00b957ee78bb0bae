"""One `events.jsonl`, which has the stream's lasting events, but nothing that ends a prompt.

Each request is a `session.usage_record`, subagents' too, and a compaction has its usage in its end. A side question is
a `model.model_call_success`. Up to 1.0.74 there is no `usage_record`, and only each `session.shutdown` has counts.
"""

import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count

from turnmeter import Caveat, Outcome, TokenUsage
from turnmeter.adapters.copilot import OLDEST_EXACT, is_one_request, normalize, steers
from turnmeter.apis import openai
from turnmeter.kit import Fields, as_time, dig, has_unknown_count, is_older, readable, sum_tokens, text, token_steps

from .._format import Log
from .._prompts import LoggedPrompt, LoggedPrompts

_OF_A_REQUEST = ("assistant.turn_start", "assistant.message", "session.usage_record", "session.error", "abort")
_NOISE = re.compile(rb'\{"type": ?"(?:(?:tool|permission|system|hook)\.|model\.(?!model_call_success))')


def size_of(tokens: TokenUsage | None) -> tuple[int, int]:
    """A request's input and output, by which it is known where no id is shared."""
    if tokens is None:
        return 0, 0
    return tokens.total_input, tokens.output


def is_a_copy(event: Fields, session_began: str) -> bool:
    """The events that a fork has copied keep their times, which are before its `startTime`."""
    written = text(event.get("timestamp"))
    if not written:
        return False
    return written < session_began


@dataclass(slots=True)
class _Process:
    """What the events have shown since the last resume, to hold against a shutdown's totals."""

    output: int = 0
    requests: dict[LoggedPrompt, list[str]] = field(default_factory=dict)  # the ids of those that began in each prompt


class EventLog:
    """The prompts in one file, and which requests they account for."""

    def __init__(self, log: Log) -> None:
        self.prompts = LoggedPrompts("copilot", log.session)
        self.id = log.session
        self.logged: Counter[tuple[int, int]] = Counter()  # the size of each request that is counted here
        self.summed: list[tuple[datetime, datetime]] = []  # times whose requests are counted here only in a sum
        self.began = as_time(log.began)
        self.last_time = self.began
        self.rewound_at: datetime | None = None
        self._log = log
        self._launchers: dict[str, LoggedPrompt] = {}  # the prompt that started each subagent
        self._compacting: LoggedPrompt | None = None
        self._compacting_since: datetime | None = None
        self._requests: dict[str | None, str] = {}  # the id of the request that each agent has begun
        self._side_calls: list[Fields] = []
        self._serial = count()
        self._has_usage_records = False
        self._is_too_old = False
        self._process = _Process()
        self._totals: dict[str, TokenUsage] = {}  # at the last shutdown

    def read(self) -> None:
        for event in self.prompts.entries(self._log.path, _NOISE.match):
            if event.get("type") == "session.start":
                self.prompts.project = text(dig(event, "data", "context").get("cwd"))
                self._is_too_old = is_older(dig(event, "data").get("copilotVersion"), OLDEST_EXACT)
            elif is_a_copy(event, self._log.began):
                self._on_copy(event)
            else:
                self._on_event(event)
        if self._compacting:
            self._compacting.note(Caveat.PARTIAL)
        for event in self._side_calls:
            self._count_side_call(event)

    def _on_copy(self, event: Fields) -> None:
        if event.get("type") == "assistant.message":
            self.prompts.pass_over_copy(self._log, event.get("timestamp"))
        elif event.get("type") == "session.shutdown":  # A fork's totals go on from its source's.
            self._totals = _totals_in(event)

    def _on_event(self, event: Fields) -> None:
        kind, data, agent = event.get("type"), dig(event, "data"), text(event.get("agentId"))
        at, event_id = as_time(event.get("timestamp")), text(event.get("id"))
        self.last_time = at or self.last_time
        match kind:
            case "user.message" if not (agent or steers(data)):
                self.prompts.start(at, event_id)
            case "session.compaction_start":
                self._on_compaction_start(data, agent, at, event_id)
            case "session.compaction_complete":
                prompt = self._compacting or self.prompts.latest(at)
                self._on_compaction_end(prompt, dig(data, "compactionTokensUsed"))
            case "model.model_call_success" if not (self._compacting or agent):
                self._side_calls.append(_without_text(event))
            case "session.info" if data.get("infoType") == "rewind":
                self.rewound_at = self.last_time
            case "session.resume":
                self._process = _Process()
            case "session.shutdown" if not self._has_usage_records:
                self._on_old_shutdown(event)
            case _ if kind in _OF_A_REQUEST:
                self._on_request(self._owner(agent, at), kind, data, agent)

    def _owner(self, agent: str | None, at: datetime | None) -> LoggedPrompt:
        if agent is None:
            return self.prompts.latest(at)
        return self._launchers.setdefault(agent, self.prompts.latest())

    def _on_request(self, prompt: LoggedPrompt, kind: object, data: Fields, agent: str | None) -> None:
        if kind == "assistant.turn_start":
            request_id = f"turn {next(self._serial)}"
            self._requests[agent] = request_id
            self._process.requests.setdefault(prompt, []).append(request_id)
            prompt.expect(request_id)
            if not agent:
                prompt.is_waiting = True
        elif kind == "assistant.message":
            self._on_answer(prompt, data, agent)
        elif kind == "session.usage_record":
            self._has_usage_records = True
            usage = dig(data, "usage")
            tokens = prompt.read_tokens(normalize, usage)
            prompt.add(tokens, model=text(usage.get("model")), request_id=self._requests.pop(agent, None))
            self.logged[size_of(tokens)] += 1
        elif kind == "session.error":
            prompt.outcome, prompt.is_waiting = Outcome.FAILED, False
            if data.get("statusCode"):
                prompt.refuse(self._requests.pop(agent, None))
        elif kind == "abort":
            prompt.outcome, prompt.is_waiting = Outcome.CANCELLED, True

    def _on_answer(self, prompt: LoggedPrompt, answer: Fields, agent: str | None) -> None:
        if not agent:
            prompt.is_waiting = False
        if isinstance(output := answer.get("outputTokens"), int):
            self._process.output += output
        if not self._has_usage_records:
            self._process.requests.setdefault(prompt, [])
            self._note_summed_since(self.began)

    def _note_summed_since(self, start: datetime | None) -> None:
        if start is None or self.last_time is None:
            return
        if self.summed and self.summed[-1][0] == start:
            self.summed.pop()
        self.summed.append((start, self.last_time))

    def _on_compaction_start(self, data: Fields, agent: str | None, at: datetime | None, event_id: str | None) -> None:
        """The user's `/compact` is an invocation of its own. Any other compaction is part of a prompt."""
        is_manual = data.get("trigger", "manual") == "manual"
        if is_manual and not agent:
            self._compacting = self.prompts.start(at, event_id)
        else:
            self._compacting = self._owner(agent, at)
        self._compacting_since = at

    def _on_compaction_end(self, prompt: LoggedPrompt, used: Fields) -> None:
        self._compacting = None
        if not self._has_usage_records:  # The shutdown's totals may hold the compaction.
            prompt.note(Caveat.PARTIAL)
            return
        tokens, model = prompt.read_tokens(normalize, used or None), text(used.get("model"))
        if is_one_request(used):
            prompt.add(tokens, model=model)
            self.logged[size_of(tokens)] += 1
        else:
            prompt.add_sum(tokens, model=model)
            self._note_summed_since(self._compacting_since)

    def _count_side_call(self, event: Fields) -> None:
        """`/ask` is in no turn and in no total."""
        size = size_of(readable(openai.normalize, event["usage"]))
        if any(size) and size in self.logged:  # The call repeats a `usage_record`.
            return
        aside = self.prompts.aside(as_time(event["timestamp"]), text(event["id"]))
        aside.add(aside.read_tokens(openai.normalize, event["usage"]), model=event["model"])
        self.logged[size] += 1

    def _on_old_shutdown(self, event: Fields) -> None:
        """Count the rise in a shutdown's totals, in the versions that log no request."""
        process, self._process = self._process, _Process()
        steps = self._step_to(_totals_in(event), process)
        if not sum_tokens(steps.values()).total:
            return
        self._note_summed_since(self.began)
        is_borne_out = _output(steps) == process.output
        if is_borne_out and len(process.requests) == 1:
            [(payer, requests)] = process.requests.items()
            for request_id in requests:
                payer.refuse(request_id)  # The totals hold this request, so it is no longer awaited.
        else:
            payer = self.prompts.aside(as_time(event.get("timestamp")), text(event.get("id")))
        is_understood = not any(has_unknown_count(normalize, usage) for usage in _usages_in(event).values())
        is_exact = is_borne_out and is_understood and not self._is_too_old
        if not is_exact:
            payer.note(Caveat.APPROXIMATE, "tokens")
        for model, tokens in steps.items():
            payer.add_sum(tokens, model=model)

    def _step_to(self, totals: dict[str, TokenUsage], process: _Process) -> dict[str, TokenUsage]:
        """Up to 1.0.18 the totals are one process's, and later they run on. The answers' output tells which."""
        steps = token_steps(self._totals, totals)
        self._totals = totals
        if steps is None or _output(totals) == process.output:
            return totals
        return steps


def _without_text(success: Fields) -> Fields:
    data = dig(success, "data")
    usage = data.get("responseUsage") or dig(data, "responseChunk").get("usage")
    model = text(dig(data, "modelCall").get("model"))
    return {"id": success.get("id"), "timestamp": success.get("timestamp"), "usage": usage, "model": model}


def _usages_in(shutdown: Fields) -> dict[str, Fields]:
    return {model: dig(row, "usage") for model, row in dig(shutdown, "data", "modelMetrics").items()}


def _totals_in(shutdown: Fields) -> dict[str, TokenUsage]:
    return {model: tokens for model, usage in _usages_in(shutdown).items() if (tokens := readable(normalize, usage))}


def _output(by_model: dict[str, TokenUsage]) -> int:
    return sum(tokens.output for tokens in by_model.values())
