"""Routes Claude Code's messages to their session."""

import re
from collections.abc import Mapping

from typing_extensions import override

from ..._cumulative import Baseline
from ..._invocation import Caveat, InvocationUsage
from ..._reader import Reader, Recent
from ..._shapes import Fields, fields, text
from ._session import Session

_SYSTEM = ("init", "api_retry", "compact_boundary", "task_started", "task_notification", "background_tasks_changed")


class ClaudeReader(Reader[Session]):
    noise = re.compile(
        r'\{"type": ?"(?:stream_event", ?"event": ?\{"type": ?"content_block_|user"|command_lifecycle"'
        r'|system", ?"subtype": ?"(?:session_state_changed|status|task_progress|task_updated|thinking_tokens)")'
    )

    def __init__(self, harness: str, resumed: bool | None, saved: Mapping[str, Baseline]) -> None:
        super().__init__(harness, resumed, saved)
        self.current: str | None = None  # a process runs one session at a time
        self.sources = [*saved.values()][-100:]  # each is tried for a session that has no baseline of its own
        self.resetting: Session | None = None
        self.probe: Fields | None = None
        self.seen: Recent[tuple[str | None, str]] = Recent()

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        kind = message.get("type")
        if kind in ("system", "assistant", "conversation_reset"):
            return "session_id" in message
        return kind == "control_response" or (kind == "result" and "total_cost_usd" in message)

    @override
    def new_account(self, session_id: str | None) -> Session:
        return Session(self.harness, session_id, () if session_id in self._saved else self.sources)

    @override
    def implied_session(self) -> str | None:
        return self.current

    @override
    def unwrap(self, message: object, session_id: str | None) -> Fields:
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
        return {**raw, "type": "stream_event"} if "event" in raw else {}

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        kind = message.get("type")
        if kind == "system" and message.get("subtype") in _SYSTEM:
            kind = message["subtype"]
        elif kind == "stream_event" and fields(message.get("event")).get("type") == "message_delta":
            kind = "message_delta"
        elif kind == "control_response":  # the answer to `get_usage` names no session, and may precede its `init`
            answer = fields(fields(message.get("response")).get("response"))
            self.probe = fields(answer.get("session")) or self.probe
            return None
        elif kind not in ("assistant", "result", "conversation_reset"):
            return None

        session_id = text(message.get("session_id")) or session_id or self.current
        if uuid := text(message.get("uuid")):
            if (session_id, uuid) in self.seen:
                return None
            self.seen.put((session_id, uuid), None)
        session = self._session(session_id)
        match kind:
            case "assistant":
                session.assistant(message)
            case "init":
                return session.init(message)
            case "result":
                if session is self.resetting:
                    self.resetting = None
                return session.result(message)
            case "message_delta":
                session.message_delta(fields(message["event"]))
            case "task_started":
                session.task_runs(message)
            case "background_tasks_changed":
                session.tasks_changed(message)
            case "task_notification":
                session.task_ended(message)
            case "compact_boundary":
                session.turn.side_work = True
            case "api_retry" if message.get("error_status") is None:
                session.note(Caveat.APPROXIMATE)  # the connection dropped, and the CLI estimates that response
            case "conversation_reset":
                session.reset()
                session.turn.was_reset, self.resetting = True, session
        return None

    def _session(self, session_id: str | None) -> Session:
        self.current = session_id
        if self.resetting and session_id not in self.accounts:
            # A reset carries the old session id, and the next message the new one.
            moved, self.resetting = self.resetting, None
            self.accounts.pop(moved.session_id, None)
            self.accounts[session_id], moved.session_id = moved, session_id
        session = self.account(session_id)
        if self.probe:
            session.probe(self.probe)
            self.probe = None
        return session
