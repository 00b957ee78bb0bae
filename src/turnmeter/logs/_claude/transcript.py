"""One of Claude Code's files, as the events that bear on spend."""

import re
from collections.abc import Iterator
from datetime import datetime

from turnmeter import Caveat, Outcome
from turnmeter.adapters.claude.usage import OLDEST_EXACT, SYNTHETIC_MODEL, api_tokens, is_not_the_users
from turnmeter.kit import Fields, dig, fields, is_older, items, text

from .._files import lines
from .events import (
    Attempt,
    Compaction,
    Ending,
    Event,
    Hook,
    Launch,
    Loss,
    MarkedCopy,
    PromptStart,
    Refusal,
    Response,
    TeamMessage,
    Totals,
)
from .files import ClaudeLog

_QUICKEST_AGENT_HOOK = 100  # milliseconds
_END_OF_TIME = datetime.max.isoformat()

_TASK_ID = re.compile("<task-id>(.*?)</task-id>")
_OUTPUT = ("<local-command-", "<bash-stdout>", "<bash-stderr>")
_FROM_A_TEAMMATE = ("<teammate-message", "Another Claude session sent a")
_NO_PROMPT = ("isMeta", "isCompactSummary", "noCommandRan", "isSidechain")
_TASK_NAMES = ("agentId", "resumedAgentId", "backgroundTaskId", "taskId", "runId")
_is_never_read = re.compile(
    rb"""\{"type":\ ?"(?:api-request-|last-prompt|file-history|atis-latch|tools-used)
    | \{"parentUuid":[^,]*+,\ ?"isSidechain":\ ?\w++,\ ?(?:"type":\ ?"(?:attachment|progress)"|"attachment")""",
    re.VERBOSE,
).match
# The tools whose results can name a task. Most of a log's bytes are in the results of others, which are not parsed.
_PLAIN_TOOLS = frozenset({"Read", "Edit", "Write", "MultiEdit", "Glob", "Grep", "TodoWrite", "WebFetch", "WebSearch"})
_result_id = re.compile(rb'"tool_use_id": ?"([^"]*)"').search


class Transcript:
    """Iterates over the events of a session's file, or of a subagent's."""

    def __init__(self, log: ClaudeLog) -> None:
        self._log = log
        self._events: list[Event] = []
        self._time = log.began
        self._has_had_a_time = False
        self._forked_at = ""  # In a headless fork, the lines that are older than this are copies.
        # Each block repeats its response, and only the last has the final usage.
        self._response: Response | None = None
        self._tools: dict[bytes, str] = {}  # the name of each call that awaits its result
        self._attempts: list[str] = []
        self._manual_compaction: Compaction | None = None  # The line of `/compact` comes after its boundary.

    def __iter__(self) -> Iterator[Event]:
        for line in lines(self._log.path, self._is_noise):
            if isinstance(line, Caveat):
                self._add(Loss(self._time, None, line))
            else:
                self._read(line)
            if self._events and self._are_events_final():
                yield from self._events
                self._events.clear()
        self._end_response()
        yield from self._events

    def _are_events_final(self) -> bool:
        """A response may still get blocks, and `Totals` wait for the time of the event after them."""
        return self._response is None and type(self._events[-1]) is not Totals

    def _is_noise(self, line: bytes) -> bool:
        if _is_never_read(line):
            return True
        if line.startswith(b'{"type":"queue-operation"'):  # This line matters only as a file's first.
            return self._has_had_a_time
        if result := _result_id(line, 0, 400):
            tool = self._tools.pop(result[1], None)
            if tool == "Bash":
                return b'"backgroundTaskId"' not in line
            return tool in _PLAIN_TOOLS
        return False

    def _add(self, event: Event) -> None:
        for earlier in reversed(self._events):
            if type(earlier) is not Totals:
                break
            earlier.time = event.time
        self._events.append(event)

    def _read(self, line: Fields) -> None:
        kind, time = line.get("type"), text(line.get("timestamp"))
        if time and not self._has_had_a_time:
            self._has_had_a_time = True
            if kind == "queue-operation":
                self._forked_at = time
        is_a_copy = self._is_a_copy(line, time)
        time = time or self._time
        if is_a_copy:
            self._on_copy(line, time)
        elif kind == "assistant":
            self._time = time
            self._on_assistant(line)
        elif kind in ("user", "system", "api-request", "cost-state"):
            if "toolUseResult" not in line:  # A tool may run between the blocks of a response.
                self._end_response()
            self._time = time
            self._on_other(kind, line)

    def _is_a_copy(self, line: Fields, time: str | None) -> bool:
        """A line from another session is marked, names that session, or is older than the fork."""
        if "forkedFrom" in line:
            return True
        if line.get("requestSessionId") not in (None, line.get("sessionId")):
            return True
        if not time:
            return False
        return time < self._forked_at

    def _on_copy(self, line: Fields, time: str) -> None:
        response = _copied_response(line, time) if line.get("type") == "assistant" else None
        self._add(MarkedCopy(self._time, None, inherits_totals="forkedFrom" not in line, response=response))

    def _on_other(self, kind: object, line: Fields) -> None:
        uuid = text(line.get("uuid"))
        if kind == "user":
            self._on_user(line, uuid)
        elif kind == "system":
            self._on_system(line, uuid)
        elif kind == "cost-state":
            self._events.append(Totals(_END_OF_TIME, None, line, after=self._time))
        elif attempt := text(line.get("id")):
            self._attempts.append(attempt)
            self._add(Attempt(self._time, attempt))

    def _on_system(self, line: Fields, uuid: str | None) -> None:
        match line.get("subtype"):
            case "api_error" if dig(line, "error").get("status"):
                self._refuse(uuid)
            case "api_error":  # The connection has dropped.
                self._add(Loss(self._time, uuid))
            case "compact_boundary" if dig(line, "compactMetadata").get("trigger") == "manual":
                self._manual_compaction = Compaction(self._time, uuid)
            case "compact_boundary":
                self._add(Compaction(self._time, uuid))
            case "stop_hook_summary":
                self._on_hooks([*map(fields, items(line.get("hookInfos")))], uuid)

    def _on_hooks(self, hooks: list[Fields], uuid: str | None) -> None:
        """No hook's request has a line. A prompt hook or a `/goal` has `promptText`, and an agent hook is only slow."""
        durations = [hook.get("durationMs") for hook in hooks]
        if any("promptText" in hook for hook in hooks):
            self._add(Loss(self._time, uuid))
        elif not all(isinstance(took, int) and took < _QUICKEST_AGENT_HOOK for took in durations):
            self._add(Hook(self._time, uuid))

    def _on_user(self, line: Fields, uuid: str | None) -> None:
        if result := fields(line.get("toolUseResult")):
            self._on_tool_result(result, uuid)
        words = _first_words(dig(line, "message").get("content"))
        if words is None or words.startswith(_OUTPUT):
            return
        if words.startswith("[Request interrupted by user"):
            self._add(Ending(self._time, uuid, Outcome.CANCELLED))
            if "for tool use]" not in words:
                self._add(Loss(self._time, uuid))
        elif words.startswith(_FROM_A_TEAMMATE) and "origin" not in line:
            self._add(TeamMessage(self._time, uuid))
        elif self._is_a_prompt(line):
            self._on_prompt(line, words, uuid)

    def _is_a_prompt(self, line: Fields) -> bool:
        if self._log.agent:  # A subagent's task is part of its parent's prompt.
            return False
        return not any(line.get(flag) for flag in _NO_PROMPT)

    def _on_tool_result(self, result: Fields, uuid: str | None) -> None:
        names = [name for field in _TASK_NAMES if (name := text(result.get(field)))]
        if not names:
            return
        has_finished = "totalTokens" in result
        transcript = text(result.get("agentId")) or text(result.get("runId"))
        last_request = api_tokens(result.get("usage")) if has_finished else None
        self._add(Launch(self._time, uuid, names, not has_finished, transcript, last_request))

    def _on_prompt(self, line: Fields, words: str, uuid: str | None) -> None:
        self._attempts.clear()
        is_notice = words.startswith("<task-notification>")
        task = None
        if is_notice and (named := _TASK_ID.search(words)):
            task = named[1]
        is_unprompted = is_notice or is_not_the_users(line.get("origin"))
        session_id, cwd = text(line.get("sessionId")), text(line.get("cwd"))
        self._add(PromptStart(self._time, uuid, session_id, cwd, is_unprompted, task))
        if self._manual_compaction:
            self._add(Compaction(self._time, self._manual_compaction.uuid))
            self._add(Ending(self._time, uuid, Outcome.COMPLETED))
            self._manual_compaction = None

    def _on_assistant(self, line: Fields) -> None:
        message, uuid = fields(line.get("message")), text(line.get("uuid"))
        if self._response and not _goes_on(self._response, message):
            self._end_response()
        if message.get("model") == SYNTHETIC_MODEL:
            if line.get("apiErrorStatus"):
                self._refuse(uuid)
            if line.get("isApiErrorMessage"):
                self._add(Ending(self._time, uuid, Outcome.FAILED, is_printed=True))
            return
        response = self._response or self._begin_response(line, uuid, text(message.get("id")))
        response.model = text(message.get("model"))
        response.usage = fields(message.get("usage"))
        response.stop_reason = text(message.get("stop_reason"))
        response.last_time = self._time
        for block in map(fields, items(message.get("content"))):
            if block.get("type") == "tool_use" and (name := text(block.get("name"))):
                call = text(block.get("id"))
                response.tools.append((name, call))
                self._tools[(call or "").encode()] = name

    def _begin_response(self, line: Fields, uuid: str | None, message_id: str | None) -> Response:
        self._response = Response(
            self._time,
            uuid,
            message_id,
            attempt=text(line.get("requestRef")),
            is_sidechain=line.get("isSidechain") is True,
            is_too_old=is_older(line.get("version"), OLDEST_EXACT),
        )
        self._add(self._response)
        return self._response

    def _end_response(self) -> None:
        if self._response:
            self._response.tokens = api_tokens(self._response.usage)
            self._response = None
            self._attempts.clear()

    def _refuse(self, uuid: str | None) -> None:
        """A refused request can be retried with no line between, so one status covers all the attempts."""
        self._add(Refusal(self._time, uuid, self._attempts))
        self._attempts = []


def _copied_response(line: Fields, time: str) -> Response | None:
    message = fields(line.get("message"))
    tokens = api_tokens(message.get("usage"))
    if tokens is None or not tokens.total_input:
        return None
    return Response(time, text(line.get("uuid")), text(message.get("id")), tokens=tokens)


def _goes_on(response: Response, message: Fields) -> bool:
    """Whether a line is another block of the response. A gateway may give every response the same id."""
    if message.get("id") != response.message_id:
        return False
    if not response.stop_reason:
        return True
    usage = fields(message.get("usage"))
    inputs = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
    return all(usage.get(name) == response.usage.get(name) for name in inputs)


def _first_words(content: object) -> str | None:
    """The text that a user line starts with, or `None` for a tool's result."""
    if isinstance(content, str):
        return content
    blocks = [*map(fields, items(content))]
    if not blocks or any(block.get("type") == "tool_result" for block in blocks):
        return None
    return text(blocks[0].get("text")) or ""
