"""Qwen Code's chat files, and the `usage_record.jsonl` of its home. Observed from 0.12.6 to 0.24.4.

Each request is a `ui_telemetry` line with `qwen-code.api_response`. From 0.24 those include subagents and compression,
so the files under `subagents/` only repeat them. A fork starts with copies that have `forkedFrom`. There is no cost,
and cache writes are left in the input.

Side queries have no line: the suggestion that follows most prompts in the terminal, `/btw`, and the one of `web_fetch`.
They are in the totals that a process saves as it leaves a session, which start from the chat's earlier requests.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from turnmeter import Caveat, InvocationUsage, Outcome, TokenUsage
from turnmeter.kit import (
    Fields,
    as_time,
    dig,
    fields,
    has_unknown_count,
    inclusive_tokens,
    is_older,
    items,
    knows,
    read_counts,
    text,
)

from ._files import COMPRESSED, lines
from ._format import Log, LogFormat, absolute_folder, folder_from, settings_in
from ._prompts import LoggedPrompt, LoggedPrompts, best_of, by_session
from ._search import lost

_NAMES = tuple(f"{name}_token_count" for name in ("input", "output", "cached_content", "thoughts", "total"))
# The saved totals have these names for the same counts.
_SAVED_NAMES = ("inputTokens", "outputTokens", "cachedTokens", "thoughtsTokens", "totalTokens")
_RESPONSE, _ERROR = "qwen-code.api_response", "qwen-code.api_error"
_HIDES_WEB_FETCH = (0, 15)
_LOGS_SUBAGENTS = (0, 24)
_TASK_ID = re.compile("<task-id>(.*?)</task-id>")


@dataclass(frozen=True, slots=True)
class QwenLog(Log):
    saved_totals: str | None  # where its home has that file, if it lies in a home

    def side_files(self) -> tuple[str, ...]:
        if self.saved_totals is None:
            return ()
        return tuple(self.saved_totals + ending for ending in ("", *COMPRESSED))


class Request(NamedTuple):
    """A request that the chat shows. The saved totals hold it, even if it is an error or a fork's copy."""

    at: datetime | None
    model: str | None
    counts: dict[str, int]


def _home() -> Path:
    if os.environ.get("QWEN_RUNTIME_DIR"):
        return folder_from("QWEN_RUNTIME_DIR", "")
    return folder_from("QWEN_HOME", "~/.qwen")


def _home_by_its_settings() -> list[Path]:
    if os.environ.get("QWEN_RUNTIME_DIR"):
        return []
    settings = settings_in(_home())
    folder = text(dig(settings, "advanced").get("runtimeOutputDir") or settings.get("runtimeOutputDir"))
    return absolute_folder(folder)


def _owns(line: Fields) -> bool:
    return "parentUuid" in line and ("systemPayload" in line or "parts" in dig(line, "message"))


def _identify(path: str, lines: Iterator[Fields]) -> QwenLog | None:
    first = next(lines)
    if first.get("isSidechain"):
        return None
    session = text(first.get("sessionId")) or path
    began = text(first.get("timestamp")) or ""
    source = text(dig(first, "forkedFrom").get("sessionId"))
    return QwenLog(path, session, began, _saved_totals_of(path), source=source)


def _saved_totals_of(chat: str) -> str | None:
    for folder in Path(chat).absolute().parents[:4]:
        if folder.name == "projects":
            return str(folder.parent / "usage_record.jsonl")
    return None


@knows(*_NAMES, *_SAVED_NAMES, "tool_token_count")  # `tool_token_count` is in the total too.
def _read_tokens(response: object) -> TokenUsage:
    """Google's APIs count thoughts apart from the output, and the others inside it."""
    input, output, cached, thoughts, total = read_counts(fields(response), _NAMES, 2)
    is_googles = fields(response).get("auth_type") in ("gemini", "vertex-ai")
    if thoughts:
        are_apart = is_googles or total == input + output + thoughts
        if are_apart:
            output += thoughts
    return inclusive_tokens(input, output, cached, None, thoughts)


def _read_counts(prompt: LoggedPrompt, counts: Fields) -> TokenUsage | None:
    tokens = prompt.read_tokens(_read_tokens, counts)
    total = counts.get("total_token_count")
    if tokens is None or not total:
        return tokens
    if isinstance(total, int) and total > tokens.total:  # A tool's prompt is only in the total.
        prompt.note(Caveat.PARTIAL, "tokens")
    elif total != tokens.total:
        prompt.note(Caveat.APPROXIMATE, "tokens")
    return tokens


class _Chat:
    def __init__(self, log: QwenLog) -> None:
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
                self.requests.append(Request(at, text(event.get("model")), _integers(event, _NAMES)))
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


def _integers(holder: Fields, names: tuple[str, ...]) -> dict[str, int]:
    """The counts under these names, by the names that a response has for them."""
    pairs = zip(_NAMES, map(holder.get, names), strict=True)
    return {name: count for name, count in pairs if type(count) is int}


def _on_response(prompt: LoggedPrompt, response: Fields) -> None:
    prompt.add(_read_counts(prompt, response), model=text(response.get("model")), apart=True)
    prompt.outcome, prompt.is_waiting = Outcome.COMPLETED, False


def _on_error(prompt: LoggedPrompt, error: Fields) -> None:
    prompt.outcome = Outcome.CANCELLED if error.get("error_type") == "APIUserAbortError" else Outcome.FAILED
    prompt.is_waiting = False
    if error.get("status_code"):
        prompt.refuse()
    else:  # The response was dropped, and it was billed.
        prompt.note(Caveat.PARTIAL, "tokens")


def _count_side_queries(chat: _Chat, saved: Fields) -> None:
    """Count what saved totals hold beyond the chat's requests.

    The number of requests tells whether there is any, since the tokens also differ by a tool's prompt.
    """
    rows = dig(saved, "models")
    shown = _requests_until(as_time(saved.get("timestamp")), chat.requests)
    unshown = Counter({model: _number_of_requests(row) for model, row in rows.items()})
    unshown.subtract(request.model or "" for request in shown)
    if unshown.total() <= 0:
        return
    # The record is dated in the chat, since a report that starts at a later day leaves the chat's file out.
    times = [request.at for request in shown if request.at]
    last_time = times[-1] if times else as_time(chat.log.began)
    aside = chat.prompts.aside(last_time, chat.log.session, f"side-{saved.get('startTime')}")
    if min(unshown.values()) < 0:  # The totals did not start from the chat's requests.
        aside.note(Caveat.PARTIAL)
        return
    for model, number in unshown.items():
        if number:
            _count_the_rest(aside, model, fields(rows[model]), shown)
    if has_unknown_count(_read_tokens, rows):
        aside.note(Caveat.APPROXIMATE, "tokens")


def _requests_until(time: datetime | None, requests: list[Request]) -> list[Request]:
    if time is None:
        return requests
    return [request for request in requests if request.at is None or request.at <= time]


def _count_the_rest(aside: LoggedPrompt, model: str, row: Fields, shown: list[Request]) -> None:
    """Count one model's row of the saved totals, less the chat's requests to that model."""
    rest = Counter(_integers(row, _SAVED_NAMES))
    for request in shown:
        if request.model == model:
            rest.subtract(request.counts)
    if not rest or min(rest.values()) < 0:
        aside.note(Caveat.PARTIAL)
    elif any(rest.values()):  # A query that was refused adds nothing.
        aside.add_sum(_read_counts(aside, rest), model=text(model))


def _number_of_requests(row: object) -> int:
    number = fields(row).get("requests")
    return number if isinstance(number, int) else 0


def _read_file(log: QwenLog, saved: list[Fields]) -> Iterator[InvocationUsage]:
    chat = _Chat(log)
    chat.read()
    for totals in saved:
        _count_side_queries(chat, totals)
    return chat.prompts.records()


def _read(sessions: list[list[QwenLog]]) -> Iterator[InvocationUsage]:
    saved: defaultdict[str | None, list[Fields]] = defaultdict(list)
    paths = {path for logs in sessions for log in logs for path in log.side_files()}
    for path in sorted(paths):
        if not os.path.exists(path):
            continue
        entries = [*lines(path, lambda line: False, quietly=True)]
        if any(isinstance(entry, Caveat) for entry in entries):
            yield lost("qwen", path, "some of its lines are broken")
        for entry in entries:
            if not isinstance(entry, Caveat):
                saved[text(entry.get("sessionId"))].append(entry)
    for copies in sessions:
        yield from best_of(_read_file(log, saved[log.session]) for log in copies)


FORMAT: LogFormat[QwenLog] = LogFormat(
    harness="qwen",
    home=_home,
    other_homes=_home_by_its_settings,
    variables=("QWEN_RUNTIME_DIR", "QWEN_HOME"),
    folders=("projects",),
    names=re.compile(r"(?!)"),  # No name tells, since the chats are named as Claude Code's files are.
    owns=_owns,
    identify=_identify,
    sessions=by_session,
    read=_read,
    is_read_at_once=True,
)
