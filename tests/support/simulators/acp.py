from itertools import product

from . import ZERO, Bill, Sent, Simulator, price, request, requests, total

AGENTS = {
    "claude": ("@agentclientprotocol/claude-agent-acp", "0.101.0", "Task"),
    "codex": ("@agentclientprotocol/codex-acp", "2.13.0", "spawnAgent"),
    "opencode": ("OpenCode", "1.19.5", "task"),
}


def usage(tokens):
    return {
        "inputTokens": tokens.input,
        "outputTokens": tokens.output,
        "cachedReadTokens": tokens.cache.read,
        "cachedWriteTokens": tokens.cache.write,
        "totalTokens": tokens.total,
    }


def row(model, tokens):
    return {"model": model, "token_count": usage(tokens) | {"cachedInputTokens": tokens.cache.read}}


class Acp(Simulator):
    """The variants are pairs of an agent and a protocol version."""

    HARNESS = "acp"

    def __init__(self, *args):
        super().__init__(*args)
        self.agent, self.protocol = self.variant
        self.spent = []
        self.SOUND = {"claude": ("plain", "tools", "subagent"), "codex": ("plain", "tools")}.get(self.agent, ("plain",))
        self.FAULTY = ("tools", "subagent", "cancelled", "error") + (("clear", "compact") * (self.agent == "claude"))

    @staticmethod
    def variants():
        return [*product(("claude", "codex"), (1, 2)), ("opencode", 1)]

    @staticmethod
    def restarts_soundly(variant):
        return variant[0] != "claude"

    @staticmethod
    def handshake(variant):
        (name, version, _), protocol = AGENTS[variant[0]], variant[1]
        info = {"agentInfo" if protocol == 1 else "info": {"name": name, "version": version}}
        return [
            Sent({"id": 0, "method": "initialize"}),
            Sent({"id": 0, "result": {"protocolVersion": protocol, **info}}),
        ]

    def open(self, resumed):
        id = self.new_id()
        if resumed:
            return [
                Sent({"id": id, "method": "session/load", "params": {"sessionId": self.name}}),
                Sent({"id": id, "result": {}}),
            ]
        return [Sent({"id": id, "method": "session/new"}), Sent({"id": id, "result": {"sessionId": self.name}})]

    def update(self, kind, bill=None, **fields):
        params = {"sessionId": self.name, "update": {"sessionUpdate": kind, **fields}}
        return Sent({"method": "session/update", "params": params}, bill)

    def prompt(self, words):
        self.id = self.new_id()
        params = {"sessionId": self.name, "prompt": [{"type": "text", "text": words}]}
        sent = [Sent({"id": self.id, "method": "session/prompt", "params": params})]
        if self.protocol == 2:
            sent += [
                Sent({"id": self.id, "result": {"messageId": self.id}}),
                self.update("state_update", state="running"),
            ]
        return sent

    def bill(self, billed):
        return Bill(total(billed), None if self.agent == "codex" else price(total(billed)))

    def end(self, billed, reason="end_turn", **end):
        if self.protocol == 2:
            return self.update("state_update", self.bill(billed), state="idle", stopReason=reason, **end)
        answer = {"error": {"code": -32603}} if reason == "error" else {"result": {"stopReason": reason, **end}}
        return Sent({"id": self.id, **answer}, self.bill(billed))

    def turn(self, kind):
        sent = self.prompt(f"/{kind}")
        if kind == "clear":
            self.spent = []
            return [*sent, self.end([], usage=usage(ZERO))]
        main = requests(self.draw, 1 if kind in ("plain", "compact") else 3)
        side = requests(self.draw) if kind == "subagent" else []
        aborted = [request(self.draw)] if kind == "cancelled" else []
        sent.append(self.update("usage_update", used=5, size=9))
        if len(main) > 1 or side:
            sent.append(self.update("tool_call", title=AGENTS[self.agent][2] if side else "glob"))
        self.spent += main + (side if self.agent == "claude" else [])
        if self.agent != "codex" and kind != "compact":
            cost = {"amount": price(total(self.spent)), "currency": "USD"}
            sent.append(self.update("usage_update", used=5, size=9, cost=cost))
        end = {"usage": usage(main[-1] if self.agent == "opencode" else ZERO if kind == "compact" else total(main))}
        if self.agent == "claude":
            end["_meta"] = {"quota": {"model_usage": [row("sonnet", total(main)), row("haiku", total(side))]}}
        if kind == "error":
            return [*sent, self.end(main, "error")]
        return [*sent, self.end(main + side + aborted, "cancelled" if aborted else "end_turn", **end)]

    def kill(self):
        made = requests(self.draw)
        self.spent = [] if self.agent == "claude" else self.spent + made
        return [*self.prompt("go"), Sent(None, self.bill(made))]


class UnknownAgent(Acp):
    """Any of the same agents, under a name that has no profile."""

    @staticmethod
    def handshake(variant):
        hello, answer = Acp.handshake(variant)
        for info in ("agentInfo", "info"):
            answer.message["result"].get(info, {})["name"] = "unheard-of"
        return [hello, answer]
