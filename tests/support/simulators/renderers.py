"""How each harness that has a start, requests and an end prints them.

A renderer serves one session. Each method returns messages, and the last one of `end` gives the record. `dropped` is a
response that was billed and never counted, with whatever sign the harness gives of it.
"""

from itertools import count

from turnmeter import CacheUsage

from . import ZERO

SECRET = "words of the conversation"
MODEL = "claude-haiku-4-5"


class Renderer:
    HAS_COST = False
    INTERLEAVES = True  # with other sessions, on one connection
    REASONING = None  # as it is reported where there was none

    def __init__(self, session):
        self.session, self._serial = session, count(1)

    def new_id(self):
        return f"{self.session}-{next(self._serial)}"

    def billable(self, tokens):
        """A request that this harness can report exactly."""
        return tokens.model_copy(update={"reasoning": self.REASONING})

    def open(self):
        return []


def without_writes(tokens, reasoning=None):
    return tokens.model_copy(update={"cache": CacheUsage(read=tokens.cache.read), "reasoning": reasoning})


class OpenCode(Renderer):
    HARNESS, HAS_COST, REASONING = "opencode", True, 0

    def event(self, kind, **properties):
        return {"id": self.new_id(), "type": kind, "properties": {"sessionID": self.session, **properties}}

    def part(self, kind, message, **more):
        return self.event(
            "message.part.updated", part={"id": self.new_id(), "type": kind, "messageID": message, **more}
        )

    def open(self):
        return [self.event("session.created", info={"title": SECRET})]

    def start(self):
        self.prompt = self.new_id()
        asked = self.event("message.updated", info={"role": "user", "id": self.prompt})
        return [
            asked,
            self.part("text", self.prompt, text=SECRET),
            self.event("session.status", status={"type": "busy"}),
        ]

    def dropped(self):
        self.answer = self.new_id()
        info = {"role": "assistant", "id": self.answer, "parentID": self.prompt, "modelID": MODEL}
        return [self.event("message.updated", info=info), self.part("step-start", self.answer)]

    def request(self, tokens, cost):
        counts = {"input": tokens.input, "output": tokens.output, "reasoning": 0, "cache": tokens.cache.model_dump()}
        return [*self.dropped(), self.part("step-finish", self.answer, tokens=counts, cost=cost)]

    def end(self):
        return [self.event("session.status", status={"type": "idle"})]


class Copilot(Renderer):
    HARNESS = "copilot"

    def event(self, kind, **data):
        event = {"type": kind, "id": self.new_id(), "data": data}
        return {"method": "session.event", "params": {"sessionId": self.session, "event": event}}

    def start(self):
        return [self.event("user.message", interactionId=self.new_id(), content=SECRET)]

    def dropped(self):
        return [self.event("model.call_start"), self.event("model.call_failure")]

    def request(self, tokens, cost):
        cache = {"cacheReadTokens": tokens.cache.read, "cacheWriteTokens": tokens.cache.write}
        usage = self.event("assistant.usage", inputTokens=tokens.total_input, outputTokens=tokens.output, **cache)
        return [self.event("model.call_start"), usage]

    def end(self):
        return [self.event("session.idle")]


class Pi(Renderer):
    HARNESS, HAS_COST, INTERLEAVES = "pi", True, False

    def message(self, role, event="message_end", **more):
        said = {"role": role, "timestamp": 1 + next(self._serial), "content": SECRET, "responseId": self.session}
        return {"type": event, "message": said | more}

    def open(self):
        return [{"type": "session", "id": self.session}]

    def start(self):
        return [{"type": "agent_start"}, self.message("user")]

    def dropped(self):
        return [self.message("assistant", "message_start"), self.message("assistant", stopReason="error")]

    def request(self, tokens, cost):
        usage = {"input": tokens.input, "output": tokens.output, "cost": {"total": cost}}
        usage |= {"cacheRead": tokens.cache.read, "cacheWrite": tokens.cache.write}
        return [
            self.message("assistant", "message_start"),
            self.message("assistant", usage=usage, stopReason="toolUse"),
        ]

    def end(self):
        return [{"type": "agent_settled"}]


class GeminiCli(Renderer):
    HARNESS, INTERLEAVES = "gemini-cli", False

    def billable(self, tokens):
        return without_writes(tokens, reasoning=0)

    def line(self, kind, **more):
        return {"type": kind, **more}

    def start(self):
        self.counts, self.error = [0, 0, 0], None
        return [self.line("init", session_id=self.session, timestamp=f"2026-01-01T00:00:00.{next(self._serial):06}Z")]

    def dropped(self):
        self.error = {"type": "Error"}
        return []

    def request(self, tokens, cost):
        new = tokens.total_input, tokens.output, tokens.cache.read
        self.counts = [*map(sum, zip(self.counts, new, strict=True))]
        return [{"type": "message", "content": SECRET}]

    def end(self):
        input, output, cached = self.counts
        row = {"input_tokens": input, "output_tokens": output, "cached": cached, "total_tokens": input + output}
        status = "error" if self.error else "success"
        time = f"2026-01-01T00:00:01.{next(self._serial):06}Z"
        return [self.line("result", timestamp=time, status=status, error=self.error, stats={"models": {MODEL: row}})]


class Qwen(Renderer):
    HARNESS = "qwen"
    total = None

    def billable(self, tokens):
        return without_writes(tokens)

    def line(self, kind, **more):
        return {"type": kind, "uuid": self.new_id(), "session_id": self.session, **more}

    def usage(self, tokens):
        counts = {"input_tokens": tokens.total_input, "output_tokens": tokens.output, "total_tokens": tokens.total}
        return counts | {"cache_read_input_tokens": tokens.cache.read}

    def start(self):
        return [self.line("system", subtype="init", qwen_code_version="0.24.4")]

    def dropped(self):
        return [self.line("system", subtype="retry", data={"preserveText": True})]

    def request(self, tokens, cost):
        self.total = self.total + tokens if self.total else tokens
        return [self.line("assistant", message={"model": MODEL, "content": SECRET, "usage": self.usage(tokens)})]

    def end(self):
        return [self.line("result", result=SECRET, num_turns=1, usage=self.usage(self.total))]


class Kilo(OpenCode):
    HARNESS, REASONING = "kilo", None

    def start(self):
        return [self.event("session.turn.open"), *super().start()]


class Cline(Renderer):
    HARNESS, HAS_COST, INTERLEAVES = "cline", True, False

    def status(self, status):
        return {"type": "status", "payload": {"sessionId": self.session, "status": status}}

    def event(self, kind, **more):
        return {"type": "agent_event", "payload": {"sessionId": self.session, "event": {"type": kind, **more}}}

    def start(self):
        return [self.status("running")]

    def dropped(self):
        return [self.event("iteration_start"), self.event("content_start", text=SECRET)]

    def request(self, tokens, cost):
        counts = {"inputTokens": tokens.total_input, "outputTokens": tokens.output, "cost": cost}
        counts |= {"cacheReadTokens": tokens.cache.read, "cacheWriteTokens": tokens.cache.write}
        return [*self.dropped(), self.event("usage", **counts)]

    def end(self):
        return [self.status("idle"), {"finishReason": "completed", "text": SECRET, "model": {"id": MODEL}}]


class Droid(Renderer):
    HARNESS = "droid"
    total = ZERO

    def event(self, kind, **more):
        return {"params": {"sessionId": self.session, "notification": {"type": kind, **more}}}

    def usage(self, tokens):
        counts = {"inputTokens": tokens.input, "outputTokens": tokens.output, "thinkingTokens": 0}
        return counts | {"cacheReadTokens": tokens.cache.read, "cacheCreationTokens": tokens.cache.write}

    def start(self):
        self.turn, self.own = self.new_id(), ZERO
        return [self.event("create_message", message={"role": "user", "id": self.turn, "content": SECRET})]

    def dropped(self):
        return [self.event("assistant_text_delta", messageId=self.new_id())]

    def request(self, tokens, cost):
        self.own, self.total = self.own + tokens, self.total + tokens
        return [*self.dropped(), self.event("session_token_usage_changed", tokenUsage=self.usage(self.total))]

    def end(self):
        usages = {"tokenUsage": self.usage(self.own), "cumulativeTokenUsage": self.usage(self.total)}
        return [self.event("agent_turn_completed", reason="completed", turnId=self.turn, **usages)]


class DeepAgents(Renderer):
    HARNESS, INTERLEAVES = "deepagents", False

    def update(self, node, update=None):
        return {"type": "updates", "ns": [], "data": {node: update}}

    def answer(self, **more):
        return self.update("model", {"messages": [{"type": "ai", "id": self.new_id(), "content": SECRET, **more}]})

    def start(self):
        return [self.update("Middleware.before_agent")]

    def dropped(self):
        return [self.answer()]

    def request(self, tokens, cost):
        cache = {"cache_read": tokens.cache.read, "cache_creation": tokens.cache.write}
        usage = {"input_tokens": tokens.total_input, "output_tokens": tokens.output, "input_token_details": cache}
        return [self.answer(usage_metadata=usage)]

    def end(self):
        config = {"configurable": {"thread_id": self.session, "checkpoint_id": self.new_id()}}
        return [{"next": [], "tasks": [], "config": config}]


class MiniSweAgent(Renderer):
    HARNESS, HAS_COST, INTERLEAVES = "mini-swe-agent", True, False

    def answer(self, usage, cost):
        return {"role": "assistant", "extra": {"response": {"id": self.new_id(), "usage": usage}, "cost": cost}}

    def start(self):
        return [{"role": "user", "content": SECRET}]

    def dropped(self):
        return [self.answer({"prompt_tokens": 0, "completion_tokens": 0}, 0.0)]

    def request(self, tokens, cost):
        cache = {"cached_tokens": tokens.cache.read, "cache_creation_tokens": tokens.cache.write}
        usage = {"prompt_tokens": tokens.total_input, "completion_tokens": tokens.output}
        return [self.answer(usage | {"prompt_tokens_details": cache}, cost)]

    def end(self):
        return [{"role": "exit", "extra": {"exit_status": "Submitted"}}]


RENDERERS = [OpenCode, Copilot, Pi, GeminiCli, Qwen, Kilo, Cline, Droid, DeepAgents, MiniSweAgent]
