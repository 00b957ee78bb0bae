"""One chat file, as its prompts.

Each request is a `ui_telemetry` line with `qwen-code.api_response`. From 0.24 those include subagents and compression,
so the files under `subagents/` only repeat them. A fork starts with copies that have `forkedFrom`. There is no cost,
and cache writes are left in the input.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from turnmeter import Caveat, Outcome
from turnmeter.kit import Fields, as_time, dig, fields, is_older, items, text

from .._format import Log
from .._prompts import LoggedPrompt, LoggedPrompts
from .counts import NAMES, checked_tokens, integers

_RESPONSE, _ERROR = "qwen-code.api_response", "qwen-code.api_error"
_HIDES_WEB_FETCH = (0, 15)
_LOGS_SUBAGENTS = (0, 24)
_TASK_ID = re.compile("<task-id>(.*?)</task-id>")


class Request(NamedTuple):
    """A request that the chat shows. The saved totals hold it, even if it is an error or a fork's copy."""

    at: datetime | None
    model: str | None
    counts: dict[str, int]


class Chat:
    def __init__(self, log: Log) -> None:
        self.prompts = LoggedPrompts("qwen", log.session)
        self.requests: list[Request] = []
        self.log = log
        self._launchers: dict[str, LoggedPrompt] = {}  # of each subagent, and of each call that started one
        # A background task's notice wakes its prompt, until the next prompt starts.
        self._woken: LoggedPrompt | None = None

    def read(self) -> None:
        for line in self.prompts.entries(self.log.path):
            at, event = as_time(line.get("timestamp")), dig(line, "systemPayload", "uiEvent")
            self.prompts.project = text(line.get("cwd"))
            is_a_request = event.get("event.name") in (_RESPONSE, _ERROR)
            if is_a_request:
                self.requests.append(Request(at, text(event.get("model")), integers(event, NAMES)))
            if "forkedFrom" not in line:
                self._on_line(line, event, at)
            elif is_a_request:
                self.prompts.pass_over_copy(self.log, line.get("timestamp"))

    def _on_line(self, line: Fields, event: Fields, at: datetime | None) -> None:
        if line.get("type") == "user":
            prompt = self._on_user(line, at)
            prompt.is_waiting = True
        elif (text(event.get("prompt_id")) or "").startswith("compress-"):
            self._start(line, at)
        if line.get("type") == "tool_result":
            self._at_work(at).is_waiting = True
        elif event.get("event.name") == _RESPONSE:
            _on_response(self._owner(event, at), event)
        elif event.get("event.name") == _ERROR:
            _on_error(self._owner(event, at), event)
        else:
            self._on_side_work(line, at)

    def _on_user(self, line: Fields, at: datetime | None) -> LoggedPrompt:
        if line.get("subtype") == "mid_turn_user_message":
            return self._at_work(at)
        if line.get("subtype") != "notification":
            return self._start(line, at)
        said = "".join(text(part.get("text")) or "" for part in _parts(line))
        task = _TASK_ID.search(said)
        self._woken = self._launcher_of(task[1]) if task else None
        return self._at_work(at)

    def _start(self, line: Fields, at: datetime | None) -> LoggedPrompt:
        self._woken = None
        return self.prompts.start(at, text(line.get("uuid")))

    def _at_work(self, at: datetime | None) -> LoggedPrompt:
        return self._woken or self.prompts.latest(at)

    def _owner(self, event: Fields, at: datetime | None) -> LoggedPrompt:
        subagent = text(event.get("subagent_id"))
        if subagent is None:
            return self._at_work(at)
        owner = self._launcher_of(subagent) or self._at_work(at)
        self._launchers[subagent] = owner
        owner.describe(ended_at=at)
        return owner

    def _launcher_of(self, subagent: str) -> LoggedPrompt | None:
        """A subagent's id is its type, and then the id of the call that started it."""
        if subagent in self._launchers:
            return self._launchers[subagent]
        for call, prompt in self._launchers.items():
            if subagent.endswith(f"-{call}"):
                return prompt
        return None

    def _on_side_work(self, line: Fields, at: datetime | None) -> None:
        version = line.get("version")
        is_unlogged = line.get("subtype") == "chat_compression" and is_older(version, _LOGS_SUBAGENTS)
        for call in (dig(part, "functionCall") for part in _parts(line)):
            if call.get("name") in ("task", "agent"):
                self._launchers[text(call.get("id")) or ""] = self._at_work(at)
                is_unlogged |= is_older(version, _LOGS_SUBAGENTS)
            elif call.get("name") == "web_fetch":
                is_unlogged |= not is_older(version, _HIDES_WEB_FETCH)
        if is_unlogged:
            self._at_work(at).note(Caveat.PARTIAL)


def _parts(line: Fields) -> Iterator[Fields]:
    return map(fields, items(dig(line, "message").get("parts")))


def _on_response(prompt: LoggedPrompt, response: Fields) -> None:
    prompt.add(checked_tokens(prompt, response), model=text(response.get("model")), apart=True)
    prompt.outcome, prompt.is_waiting = Outcome.COMPLETED, False


def _on_error(prompt: LoggedPrompt, error: Fields) -> None:
    prompt.outcome = Outcome.CANCELLED if error.get("error_type") == "APIUserAbortError" else Outcome.FAILED
    prompt.is_waiting = False
    if error.get("status_code"):
        prompt.refuse()
    else:  # The response was dropped, and it was billed.
        prompt.note(Caveat.PARTIAL, "tokens")
