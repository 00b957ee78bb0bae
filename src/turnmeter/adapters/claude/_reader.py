"""Routes Claude Code's messages to their session."""

import re
from collections.abc import Mapping

from typing_extensions import override

from turnmeter import InvocationUsage, Outcome, Reader
from turnmeter.kit import Baseline, Fields, dig, fields, text

from ._session import ClaudeSession

_KINDS = ("assistant", "result", "conversation_reset", "control_response")
_TASKS = ("task_started", "task_updated", "task_notification", "background_tasks_changed")
_SYSTEM = ("init", "api_retry", "compact_boundary", *_TASKS)


class ClaudeReader(Reader[ClaudeSession]):
    noise = re.compile(
        r"""\{"type":\ ?"(?:
            stream_event",\ ?"event":\ ?\{"type":\ ?"content_block_
            | user" | command_lifecycle"
            | system",\ ?"subtype":\ ?"(?:session_state_changed|status|task_progress|thinking_tokens)"
        )""",
        re.VERBOSE,
    )

    def __init__(self, harness: str, resumed: bool | None, saved: Mapping[str, Baseline]) -> None:
        super().__init__(harness, resumed, saved)
        self.current: str | None = None  # A process runs one session at a time.
        self.saved_ids = set(saved)
        self.fork_sources = [*saved.values()][-100:]  # A fork inherits the totals of a session that it does not name.
        self.probe: Fields | None = None

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        match message.get("type"):
            case "system" if message.get("subtype") == "init":
                return "claude_code_version" in message or "apiKeySource" in message
            case "assistant":
                return "cache_creation_input_tokens" in dig(message, "message", "usage")
            case "control_response":
                return "total_cost_usd" in _probed_totals(message)
            case "result":
                return "total_cost_usd" in message
            case "conversation_reset":
                return True
        return False

    @override
    def new_account(self, session_id: str | None) -> ClaudeSession:
        sources = [] if session_id in self.saved_ids else self.fork_sources
        previous = self.accounts.get(self.current)
        if previous is None or not previous.version.clear_keeps_totals:
            return ClaudeSession(self.harness, session_id, sources)
        session = ClaudeSession(self.harness, session_id, [previous.baseline, *sources])
        session.source_id = previous.session_id  # 2.1.178 shows a `/clear` only by the new id.
        return session

    @override
    def implied_session(self) -> str | None:
        return self.current

    @override
    def abandon(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        if self.account(session_id).take_reported_error():  # The SDK's `query()` yields that result, and then raises.
            return None
        return super().abandon(session_id, outcome)

    @override
    def unwrap(self, message: object, session_id: str | None) -> Fields:
        """The SDK's messages have no `type`, so each is known by its attributes."""
        raw = fields(message)
        if "type" in raw:
            return raw
        if "subtype" in raw and "data" in raw:
            return {"type": "system", "subtype": raw["subtype"], **fields(raw["data"])}
        if "total_cost_usd" in raw:
            return {**raw, "type": "result", "modelUsage": raw.get("model_usage")}
        if "model" in raw and "content" in raw:
            return {**raw, "type": "assistant", "message": {**raw, "id": raw.get("message_id")}}
        if "new_conversation_id" in raw:
            return {**raw, "type": "conversation_reset"}
        if "event" in raw:
            return {**raw, "type": "stream_event"}
        return {}

    @override
    def end_whole(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        """Only the result has all output and the subagents, so a turn without one is never whole."""
        return self.abandon(session_id, outcome)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        kind = _kind(message)
        if kind == "control_response":  # The answer to `get_usage` names no session, and may precede its `init`.
            if totals := _probed_totals(message):
                self.probe = totals
            return None
        if kind is None:
            return None
        session_id = text(message.get("session_id")) or session_id or self.current
        identity = _identity(message, kind)
        if identity and self.is_repeat((session_id, identity)):
            return None
        session = self._session(session_id)
        match kind:
            case "assistant":
                session.on_assistant(message)
            case "init":
                return session.on_init(message)
            case "result":
                return session.on_result(message)
            case "message_delta":
                session.on_message_delta(fields(message["event"]))
            case "compact_boundary":
                session.on_compaction(message)
            case "api_retry":
                session.on_retry(message)
            case "conversation_reset":
                session.on_reset()
            case _:
                session.on_task(message)
        return None

    def _session(self, session_id: str | None) -> ClaudeSession:
        previous = self.accounts.get(self.current)
        if previous and previous.is_resetting:  # A reset has the old session id, and the next message the new one.
            self.rename(self.current, session_id)
        session = self.account(session_id)
        self.current = session_id
        if self.probe:
            session.on_probe(self.probe)
            self.probe = None
        return session


def _kind(message: Fields) -> str | None:
    """The type, subtype or event type of a message that is read, or `None` for any other."""
    kind = text(message.get("type"))
    if kind in _KINDS:
        return kind
    if kind == "system" and message.get("subtype") in _SYSTEM:
        return text(message["subtype"])
    if kind == "stream_event" and dig(message, "event").get("type") == "message_delta":
        return "message_delta"
    return None


def _identity(message: Fields, kind: str) -> str | None:
    """What tells a message from any other. 1.0.60 has no ids, so its results are known by their figures."""
    if uuid := text(message.get("uuid")):
        return uuid
    if kind == "result" and message.get("duration_api_ms"):
        return repr((message["duration_api_ms"], message.get("duration_ms"), message.get("total_cost_usd")))
    return None


def _probed_totals(message: Fields) -> Fields:
    return dig(message, "response", "response", "session")
