"""Matches ACP's responses to their requests, and routes both to their session."""

import re
from collections.abc import Mapping

from typing_extensions import override

from ..._cumulative import Baseline
from ..._invocation import Caveat, InvocationUsage, Outcome
from ..._reader import Reader, Recent, SessionRequired
from ..._shapes import Fields, as_json, fields, items, text
from ._profiles import UNKNOWN, find_profile
from ._session import Connection, Session

_UPDATES = ("usage_update", "state_update", "tool_call", "subagent_update", "session_info_update")
_REOPENS = ("session/load", "session/resume")
_CLOSES = ("session/close", "session/delete")
_REQUESTS = ("session/new", "session/fork", "session/prompt", *_REOPENS, *_CLOSES)
_ANSWERS = frozenset({"stopReason", "usage", "messageId"})  # the answer to a prompt has one of these
_ERROR = {"stopReason": "error"}


class AcpReader(Reader[Session]):
    noise = re.compile(
        r'\{"jsonrpc": ?+"2\.0", ?+"method": ?+"'
        r'(?:session/update", ?+"params": ?+\{"sessionId": ?+"[^"]*+", ?+"update": ?+\{"sessionUpdate": ?+"'
        rf'(?:(?!(?:{"|".join(_UPDATES)})")[a-z_]++"|session_info_update"(?!.*systemError))'
        r'|(?!session/)[a-zA-Z_/]++", ?+"params"(?!.*"id"))'
    )

    def __init__(self, harness: str, resumed: bool | None, saved: Mapping[str, Baseline]) -> None:
        super().__init__(harness, resumed, saved)
        self.connection = Connection()
        self.current: str | None = None  # the session of a response whose request was not heard
        self.requests: dict[object, tuple[str, str | None]] = {}  # the client's, with their method and session
        self.other_requests: Recent[object] = Recent()  # the agent's have ids of their own, which may collide
        self.answered: Recent[object] = Recent()
        self.parents: Recent[str, str | None] = Recent()  # of subagents' sessions

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        body = fields(message.get("params") or message.get("result"))
        return type(body.get("protocolVersion")) is int or (text(message.get("method")) or "").startswith("session/")

    @override
    def new_account(self, session_id: str | None) -> Session:
        return Session(self.harness, session_id, self.connection)

    @override
    def retire(self, session_id: str | None) -> InvocationUsage | None:
        if session := self.accounts.get(session_id):
            for request_id in session.prompts:
                self.requests.pop(request_id, None)
                self.answered.put(request_id, None)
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
        if "session_update" not in raw:
            return {"result": {**as_json(message), "_meta": raw.get("field_meta")}}
        update = {**as_json(message), "_meta": raw.get("field_meta")} if raw["session_update"] in _UPDATES else {}
        return {"method": "session/update", "params": {"sessionId": session_id, "update": update}}

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        method = message.get("method")
        if method == "session/update":
            params = fields(message.get("params"))
            return self._update(text(params.get("sessionId")) or session_id, fields(params.get("update")))
        request_id = message.get("id")
        if not isinstance(request_id, (int, str)):
            request_id = None
        if method is None:
            return self._response(message, request_id, session_id)
        if request_id is None:
            return None
        if method in _REQUESTS:
            return self._request(method, request_id, fields(message.get("params")))
        if self.connection.hears_client:
            self.other_requests.put(request_id, None)
        return None

    def _update(self, session_id: str | None, update: Fields) -> InvocationUsage | None:
        kind = update.get("sessionUpdate")
        if kind not in _UPDATES:
            return None
        if session_id is None:
            raise LookupError("no sessionId")
        if session_id in self.parents:
            if update.get("state") == "idle" and (parent := self.accounts.get(self.parents[session_id])):
                parent.subagents.discard(session_id)
            return None
        if self.connection.hears_client and session_id not in self.accounts:
            return None  # a fork's history, or the last words of a closed session
        self.current = session_id
        session = self.account(session_id)
        if kind == "subagent_update" and (child := text(update.get("sessionId"))) and child != session_id:
            if child not in self.parents and session.is_open:
                session.subagents.add(child)
            self.parents.put(child, session_id)
            if fields(update.get("state")).get("state") == "idle":
                session.subagents.discard(child)
                return None
        return session.update(update)

    def _request(self, method: str, request_id: object, params: Fields) -> InvocationUsage | None:
        self.connection.hears_client = True
        session_id = text(params.get("sessionId"))
        self.requests[request_id] = method, session_id
        self.answered.pop(request_id, None)
        if method == "session/prompt":
            blocks = items(params.get("prompt"))
            words = fields(blocks[0]).get("text") if blocks else None
            self.account(session_id).prompt(request_id, words if isinstance(words, str) else "")
        elif method in _REOPENS:
            earlier = self.accounts.get(session_id)
            record = earlier.end(Outcome.UNFINISHED) if earlier and earlier.is_open else None
            self.start(session_id, resumed=True).loading = True
            return record
        return None

    def _response(self, message: Fields, request_id: object, session_id: str | None) -> InvocationUsage | None:
        result, failed = fields(message.get("result")), message.get("error") is not None
        if "protocolVersion" in result or "agentInfo" in result:
            self._initialized(result)
            return None
        if not (failed or "result" in message) or request_id in self.answered:
            self.other_requests.pop(request_id, None)
            return None
        if request_id in self.other_requests and not result.keys() & {"stopReason", "sessionId", "messageId"}:
            del self.other_requests[request_id]
            return None
        if request_id not in self.requests:
            return self._unasked(result, failed, request_id, session_id or self.current)

        method, asked_of = self.requests[request_id]
        if method == "session/prompt" and not failed and _ANSWERS.isdisjoint(result):
            return None  # the client's answer to the agent, delivered again
        del self.requests[request_id]
        self.answered.put(request_id, None)
        if method == "session/prompt":
            return self.account(asked_of).answer(request_id, _ERROR if failed else result)
        if method in _REOPENS:
            self.account(asked_of).loading = False
        elif method in _CLOSES and not failed:
            return self.retire(asked_of)
        elif new_id := text(result.get("sessionId")):
            self.start(new_id, resumed=method == "session/fork")
        return None

    def _initialized(self, result: Fields) -> None:
        agent = fields(result.get("agentInfo") or result.get("info"))
        was_unknown = self.connection.profile is UNKNOWN
        self.connection.profile = find_profile(text(agent.get("name")), text(agent.get("version")))
        for session in self.accounts.values() if was_unknown else ():
            if session.reopened and session.saved:  # by `Meter.start`, before it was known whether that holds
                session.start(resumed=True, saved=session.saved)
        self.connection.protocol = 2 if result.get("protocolVersion") == 2 else 1
        if not self.connection.hears_client:
            self.answered.clear()  # another process, whose ids start again

    def _unasked(
        self, result: Fields, failed: bool, request_id: object, session_id: str | None
    ) -> InvocationUsage | None:
        """A response whose request was not heard: it ends a prompt if it says so, or fails in the midst of one."""
        session = self.accounts.get(session_id)
        if "stopReason" in result or (failed and session and session.is_open and not self.connection.hears_client):
            if request_id is not None:
                self.answered.put(request_id, None)
            session = self.account(session_id)
            if self.connection.hears_client:  # the request was lost, so the session is a guess
                session.note(Caveat.APPROXIMATE)
            return session.answer(request_id, _ERROR if failed else result)
        self.current = text(result.get("sessionId")) or self.current
        return None
