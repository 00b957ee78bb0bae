"""Matches ACP's responses to their requests, and routes both to their session."""

import re
from collections.abc import Mapping
from typing import Any

from typing_extensions import override

from turnmeter import InvocationUsage, Outcome, Reader
from turnmeter.kit import Fields, Recent, SessionRequired, as_json, fields, items, text

from ._profiles import UNKNOWN, find_profile
from ._session import AcpSession
from ._signs import Peers

_UPDATES = (
    "usage_update",
    "state_update",
    "session_info_update",
    "tool_call",
    "tool_call_update",
    "subagent_update",
    "compaction_update",
)
_REOPENS = ("session/load", "session/resume")
_CLOSES = ("session/close", "session/delete")
_REQUESTS = ("session/new", "session/fork", "session/prompt", *_REOPENS, *_CLOSES)
_ANSWERS = frozenset({"stopReason", "usage", "messageId"})  # The answer to a prompt has one of these.
_FROM_THE_AGENT = frozenset({"stopReason", "sessionId", "messageId"})  # No answer of the client has any of these.
_REQUEST_CANCELLED = -32800


class AcpReader(Reader[AcpSession]):
    noise = re.compile(
        rf"""\{{"jsonrpc":\ ?+"2\.0",\ ?+"method":\ ?+"(?:
            session/update",\ ?+"params":\ ?+\{{"sessionId":\ ?+"[^"]*+",\ ?+"update":\ ?+\{{"sessionUpdate":\ ?+"(?:
                agent_message_chunk",[^{{]*+\{{(?:"type":\ ?+"text",\ ?+)?+"text":\ ?+"[^"]  # one with usage is empty
                | session_info_update"(?!.*systemError)
                | (?!(?:{"|".join(_UPDATES)}|agent_message_chunk)")[a-z_]++"  # any that is not read
            )
            | (?!session/)[a-zA-Z_/]++",\ ?+"params"(?!.*"id")  # another notification
        )""",
        re.VERBOSE,
    )

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.peers = Peers()
        self.current: str | None = None  # the session of a response whose request was not heard
        self.requests: dict[object, tuple[str, str | None]] = {}  # the method and session of each client request
        self.other_requests: Recent[object, str | None] = Recent()  # The agent's ids may collide with the client's.
        self.answered: Recent[object, str] = Recent()  # the usage in the answer to each request
        self.parents: Recent[str, str | None] = Recent(is_in_use=self._has_a_busy_parent)  # each subagent's parent

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        method = text(message.get("method")) or ""
        if method.startswith("session/"):
            return True
        body = fields(message.get("params") or message.get("result"))
        if "version" in body:  # The handshake of Copilot's own RPC has a `protocolVersion` too.
            return False
        return type(body.get("protocolVersion")) is int

    @override
    def new_account(self, session_id: str | None) -> AcpSession:
        return AcpSession(self.harness, session_id, self.peers)

    def _has_a_busy_parent(self, subagent: str) -> bool:
        return self._is_in_a_prompt(self.parents[subagent])

    def _is_in_a_prompt(self, session_id: str | None) -> bool:
        return session_id in self.accounts and self.accounts[session_id].is_open

    @override
    def retire(self, session_id: str | None) -> InvocationUsage | None:
        if session := self.accounts.get(session_id):
            for request_id in session.prompts:
                self.requests.pop(request_id, None)
                self.answered.put(request_id, "")
        return super().retire(session_id)

    @override
    def unwrap(self, message: object, session_id: str | None) -> Fields:
        if isinstance(message, Mapping):
            return message
        raw = fields(message)
        if "direction" in raw:  # The SDK gives an observer the wire's message in an event.
            return fields(raw.get("message"))
        if "update" in raw and "session_id" in raw:
            return self.unwrap(raw["update"], text(raw["session_id"]))
        if "protocol_version" in raw:
            return {"result": as_json(message)}
        if "session_update" not in raw and "stop_reason" not in raw:
            return {}
        if session_id is None:
            raise SessionRequired(f"A {type(message).__name__}")
        meta = raw.get("field_meta")
        if "session_update" not in raw:
            return {"result": {**as_json(message), "_meta": meta}}
        update = {}
        if raw["session_update"] in _UPDATES or meta:  # No other update is read, so none is converted.
            update = {**as_json(message), "_meta": meta}
        return {"method": "session/update", "params": {"sessionId": session_id, "update": update}}

    @override
    def end_whole(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        """Only the response to a prompt has its usage, so a prompt without one is never whole."""
        return self.abandon(session_id, outcome)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        method, params = message.get("method"), fields(message.get("params"))
        if method == "session/update":
            return self._on_update(text(params.get("sessionId")) or session_id, fields(params.get("update")))
        request_id = message.get("id")
        if not isinstance(request_id, (int, float, str)):
            request_id = None
        if method is None:
            return self._on_response(message, request_id, session_id)
        if request_id is None:
            return None
        if method in _REQUESTS or method in self.peers.profile.clear_methods:
            return self._on_request(method, request_id, params)
        if self.peers.hears_client:
            self.other_requests.put(request_id, text(params.get("sessionId")))
        return None

    def _on_update(self, session_id: str | None, update: Fields) -> InvocationUsage | None:
        kind = update.get("sessionUpdate")
        if kind not in _UPDATES and not self._is_usage_chunk(update):
            return None
        if session_id is None:
            raise LookupError("no sessionId")
        if session_id in self.parents:
            if kind == "state_update":
                self._on_subagent(session_id, self.parents[session_id], update)
            return None
        if self.peers.hears_client and session_id not in self.accounts:
            return None  # The update is a fork's history, or comes late from a closed session.
        self.current = session_id
        session = self.account(session_id)
        if kind == "subagent_update":
            self._on_subagent_update(session_id, update)
            return None
        return session.on_update(update)

    def _on_subagent_update(self, parent_id: str, update: Fields) -> None:
        child = text(update.get("sessionId"))
        if not child or child == parent_id:
            return
        is_new = child not in self.parents
        if is_new or update.get("state"):
            self._on_subagent(child, parent_id, fields(update.get("state")))

    def _is_usage_chunk(self, update: Fields) -> bool:
        if self.peers.profile.counts != "chunks" or update.get("sessionUpdate") != "agent_message_chunk":
            return False
        meta = fields(update.get("_meta"))
        if "qwenTranscript" in meta:  # Qwen Code marks the history that it replays.
            return False
        return "usage" in meta

    def _on_subagent(self, child: str, parent_id: str | None, state: Fields) -> None:
        self.parents.put(child, parent_id)
        if parent := self.accounts.get(parent_id):
            parent.on_subagent(child, running=state.get("state") != "idle")

    def _on_request(self, method: str, request_id: object, params: Fields) -> InvocationUsage | None:
        self.peers.hears_client = True
        session_id = text(params.get("sessionId"))
        self.requests[request_id] = method, session_id
        if method == "session/prompt":
            return self.account(session_id).on_prompt(request_id, _first_text(params))
        if method in _REOPENS:
            return self._on_reopen(session_id)
        return None

    def _on_reopen(self, session_id: str | None) -> InvocationUsage | None:
        record = None
        is_in_this_process = False
        if session := self.accounts.get(session_id):
            record = session.close()
            is_in_this_process = session.is_in_this_process
        if not self.peers.profile.totals_restart_with_process:
            self.start(session_id, resumed=True)
        elif not is_in_this_process:
            self.start(session_id, resumed=False)
        self.account(session_id).on_load()
        return record

    def _on_response(self, message: Fields, request_id: object, session_id: str | None) -> InvocationUsage | None:
        result = fields(message.get("result"))
        if "protocolVersion" in result or "agentInfo" in result:
            self._on_handshake(result)
            return None
        failed = message.get("error") is not None
        if not failed and "result" not in message:
            return None
        if request_id in self.other_requests and _FROM_THE_AGENT.isdisjoint(result):
            if session := self.accounts.get(self.other_requests.pop(request_id)):
                session.on_permission(fields(result.get("outcome")).get("optionId"))
            return None
        if failed:
            result = _stand_in_for(fields(message["error"]))
        if request_id in self.requests:
            return self._on_asked(request_id, result, failed=failed)
        if request_id in self.answered:
            return None
        return self._on_unasked(request_id, result, session_id or self.current, failed=failed)

    def _on_asked(self, request_id: object, result: Fields, *, failed: bool) -> InvocationUsage | None:
        method, session_id = self.requests[request_id]
        if method == "session/prompt" and _ANSWERS.isdisjoint(result):
            return None  # This is the client's answer to the agent, delivered again.
        is_repeat = self._take_request(request_id, result)
        if method == "session/prompt":
            if is_repeat:
                return self.account(session_id).withdraw(request_id)
            return self.account(session_id).on_answer(request_id, result)
        if method in _REOPENS:
            self.account(session_id).on_loaded()
        elif failed:
            return None
        elif method in _CLOSES:
            return self.retire(session_id)
        elif method in self.peers.profile.clear_methods:
            self.start(session_id, resumed=False)
        elif new_id := text(result.get("sessionId")):
            session = self.start(new_id, resumed=method == "session/fork")
            session.source_id = session_id
        return None

    def _take_request(self, request_id: object, result: Fields) -> bool:
        """Mark a request as answered. Return whether it was answered before, with the very same usage."""
        _, session_id = self.requests.pop(request_id)
        if not result.get("usage"):
            self.answered.put(request_id, "")
            return False
        usage = repr((session_id, result["usage"]))
        is_repeat = self.answered.get(request_id) == usage
        self.answered.put(request_id, usage)
        return is_repeat

    def _on_unasked(
        self, request_id: object, result: Fields, session_id: str | None, *, failed: bool
    ) -> InvocationUsage | None:
        """A response whose request was not heard ends a prompt if it says so, or if it fails in the midst of one."""
        has_lost_a_prompt = "messageId" in result and self.peers.hears_client
        if has_lost_a_prompt and session_id in self.accounts:
            self.account(session_id).note_gap()
        if "stopReason" not in result:
            if named := text(result.get("sessionId")):
                self.current = named
            return None
        may_answer_another_request = self.peers.hears_client or not self._is_in_a_prompt(session_id)
        if failed and may_answer_another_request:
            return None
        if request_id is not None:
            self.answered.put(request_id, "")
        return self.account(session_id).on_answer(request_id, result)

    def _on_handshake(self, result: Fields) -> None:
        agent = fields(result.get("agentInfo") or result.get("info"))
        was_unknown = self.peers.profile is UNKNOWN
        self.peers.agent = text(agent.get("name"))
        self.peers.profile = find_profile(self.peers.agent, text(agent.get("version")))
        self.peers.protocol = 2 if result.get("protocolVersion") == 2 else 1
        self.peers.process += 1
        self.answered.clear()  # A handshake comes from another process, whose ids start again.
        if was_unknown:
            for session in self.accounts.values():
                session.on_profile()


def _first_text(params: Fields) -> str:
    """The text of a prompt's first block, which is where a command would be."""
    blocks = items(params.get("prompt"))
    if not blocks:
        return ""
    return text(fields(blocks[0]).get("text")) or ""


def _stand_in_for(error: Fields) -> Fields:
    """An error, as the result of a prompt that ended in that way."""
    if error.get("code") == _REQUEST_CANCELLED:
        return {"stopReason": "cancelled"}
    return {"stopReason": "error"}
