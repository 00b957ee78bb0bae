"""Matches ACP's responses to their requests, and routes both to their session."""

import re
from collections.abc import Mapping
from typing import Any

from typing_extensions import override

from turnmeter import InvocationUsage, Outcome, Reader
from turnmeter.kit import Fields, Recent, SessionRequired, as_json, fields, items, text

from ._profiles import UNKNOWN, find_profile
from ._session import Session
from ._signs import Connection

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
_ANSWERS = frozenset({"stopReason", "usage", "messageId"})  # the answer to a prompt has one of these
_REQUEST_CANCELLED = -32800


class AcpReader(Reader[Session]):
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
        self.connection = Connection()
        self.current: str | None = None  # the session of a response whose request was not heard
        self.requests: dict[object, tuple[str, str | None]] = {}  # the client's, with their method and session
        self.other_requests: Recent[object, str | None] = Recent()  # the agent's ids may collide with the client's
        self.answered: Recent[object, str] = Recent()  # each with the usage in its answer
        self.parents: Recent[str, str | None] = Recent(is_in_use=self._has_a_busy_parent)  # of subagents' sessions

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        body = fields(message.get("params") or message.get("result"))
        is_handshake = type(body.get("protocolVersion")) is int and "version" not in body  # not Copilot's own RPC
        return is_handshake or (text(message.get("method")) or "").startswith("session/")

    @override
    def new_account(self, session_id: str | None) -> Session:
        return Session(self.harness, session_id, self.connection)

    def _has_a_busy_parent(self, subagent: str) -> bool:
        parent = self.accounts.get(self.parents[subagent])
        return parent is not None and parent.is_open

    @override
    def retire(self, session_id: str | None) -> InvocationUsage | None:
        if session := self.accounts.get(session_id):
            for request_id in session.prompts:
                self.requests.pop(request_id, None)
                self.answered.put(request_id, "")
        return super().retire(session_id)

    @override
    def unwrap(self, message: object, session_id: str | None) -> Fields:
        raw = fields(message)
        if isinstance(message, Mapping):
            return message
        if "direction" in raw:  # what an observer gets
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
        update = {**as_json(message), "_meta": meta} if raw["session_update"] in _UPDATES or meta else {}
        return {"method": "session/update", "params": {"sessionId": session_id, "update": update}}

    @override
    def end_whole(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        return self.abandon(session_id, outcome)  # only the prompt's response has its usage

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
        if method in _REQUESTS or method in self.connection.profile.clear_methods:
            return self._on_request(method, request_id, params)
        if self.connection.hears_client:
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
        if self.connection.hears_client and session_id not in self.accounts:
            return None  # a fork's history, or the last words of a closed session
        self.current = session_id
        session = self.account(session_id)
        if kind != "subagent_update":
            return session.on_update(update)
        child = text(update.get("sessionId"))
        if child and child != session_id and (update.get("state") or child not in self.parents):
            self._on_subagent(child, session_id, fields(update.get("state")))
        return None

    def _is_usage_chunk(self, update: Fields) -> bool:
        if self.connection.profile.counts != "chunks" or update.get("sessionUpdate") != "agent_message_chunk":
            return False
        meta = fields(update.get("_meta"))
        return "usage" in meta and "qwenTranscript" not in meta  # which marks the history that Qwen Code replays

    def _on_subagent(self, child: str, parent_id: str | None, state: Fields) -> None:
        self.parents.put(child, parent_id)
        if parent := self.accounts.get(parent_id):
            parent.on_subagent(child, running=state.get("state") != "idle")

    def _on_request(self, method: str, request_id: object, params: Fields) -> InvocationUsage | None:
        self.connection.hears_client = True
        session_id = text(params.get("sessionId"))
        self.requests[request_id] = method, session_id
        if method == "session/prompt":
            blocks = items(params.get("prompt"))
            words = text(fields(blocks[0]).get("text")) if blocks else None
            return self.account(session_id).on_prompt(request_id, words or "")
        return self._on_reopen(session_id) if method in _REOPENS else None

    def _on_reopen(self, session_id: str | None) -> InvocationUsage | None:
        live = self.accounts.get(session_id)
        record = live.close() if live else None
        if not self.connection.profile.totals_restart_with_process:
            self.start(session_id, resumed=True)
        elif not (live and live.is_in_this_process):
            self.start(session_id, resumed=False)
        self.account(session_id).on_load()
        return record

    def _on_response(self, message: Fields, request_id: object, session_id: str | None) -> InvocationUsage | None:
        result, error = fields(message.get("result")), message.get("error")
        if "protocolVersion" in result or "agentInfo" in result:
            self._on_handshake(result)
            return None
        if error is None and "result" not in message:
            return None
        if request_id in self.other_requests and not result.keys() & {"stopReason", "sessionId", "messageId"}:
            if session := self.accounts.get(self.other_requests.pop(request_id)):
                session.on_permission(fields(result.get("outcome")).get("optionId"))
            return None
        if error is not None:
            result = {"stopReason": "cancelled" if fields(error).get("code") == _REQUEST_CANCELLED else "error"}
        if request_id in self.requests:
            return self._on_asked(request_id, result, failed=error is not None)
        if request_id in self.answered:
            return None
        return self._on_unasked(request_id, result, session_id or self.current, failed=error is not None)

    def _on_asked(self, request_id: object, result: Fields, *, failed: bool) -> InvocationUsage | None:
        method, session_id = self.requests[request_id]
        if method == "session/prompt" and _ANSWERS.isdisjoint(result):
            return None  # the client's answer to the agent, delivered again
        del self.requests[request_id]
        usage = repr((session_id, result["usage"])) if result.get("usage") else ""
        is_repeat = usage and self.answered.get(request_id) == usage
        self.answered.put(request_id, usage)
        if method == "session/prompt":
            session = self.account(session_id)
            return session.withdraw(request_id) if is_repeat else session.on_answer(request_id, result)
        if method in _REOPENS:
            self.account(session_id).on_loaded()
        elif failed:
            return None
        elif method in _CLOSES:
            return self.retire(session_id)
        elif method in self.connection.profile.clear_methods:
            self.start(session_id, resumed=False)
        elif new_id := text(result.get("sessionId")):
            self.start(new_id, resumed=method == "session/fork").source_id = session_id
        return None

    def _on_unasked(
        self, request_id: object, result: Fields, session_id: str | None, *, failed: bool
    ) -> InvocationUsage | None:
        """A response whose request was not heard: it ends a prompt if it says so, or fails in the midst of one."""
        if "messageId" in result and self.connection.hears_client and session_id in self.accounts:
            self.account(session_id).note_gap()
        if "stopReason" not in result:
            self.current = text(result.get("sessionId")) or self.current
            return None
        is_in_a_prompt = session_id in self.accounts and self.accounts[session_id].is_open
        if failed and (self.connection.hears_client or not is_in_a_prompt):
            return None
        if request_id is not None:
            self.answered.put(request_id, "")
        return self.account(session_id).on_answer(request_id, result)

    def _on_handshake(self, result: Fields) -> None:
        agent = fields(result.get("agentInfo") or result.get("info"))
        was_unknown = self.connection.profile is UNKNOWN
        self.connection.agent = text(agent.get("name"))
        self.connection.profile = find_profile(self.connection.agent, text(agent.get("version")))
        self.connection.protocol = 2 if result.get("protocolVersion") == 2 else 1
        self.connection.process += 1
        self.answered.clear()  # another process, whose ids start again
        if was_unknown:
            for session in self.accounts.values():
                session.on_profile()
