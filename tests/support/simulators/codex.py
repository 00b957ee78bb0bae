from hypothesis import strategies as st

from . import ZERO, Bill, Sent, Simulator, request, requests, total


def counts(tokens):
    return {
        "inputTokens": tokens.input + tokens.cache.read + tokens.cache.write,
        "cachedInputTokens": tokens.cache.read,
        "cacheWriteInputTokens": tokens.cache.write,
        "outputTokens": tokens.output,
    }


class Thread:
    def __init__(self, name):
        self.name, self.made, self.turn = name, [], None

    def say(self, method, bill=None, **params):
        return Sent({"method": method, "params": {"threadId": self.name, "turnId": self.turn, **params}}, bill)

    def start(self, turn, root=None):
        self.turn = turn
        return [self.say("turn/started", turn={"id": turn, "rootTurnId": root or turn})]

    def item(self, kind, method="item/started"):
        return [self.say(method, item={"type": kind})]

    def usage(self):
        pair = {"total": counts(total(self.made)), "last": counts(self.made[-1] if self.made else ZERO)}
        return [self.say("thread/tokenUsage/updated", tokenUsage=pair)]

    def respond(self, made):
        sent = []
        for tokens in made:
            self.made.append(tokens)
            sent += self.item("agentMessage") + self.usage()
        return sent

    def complete(self, billed, status="completed"):
        bill = None if billed is None else Bill(total(billed))
        return [self.say("turn/completed", bill, turn={"id": self.turn, "status": status})]


class AppServer(Simulator):
    HARNESS = "codex"
    SOUND = ("plain", "subagent", "outlives", "failed", "overflow")
    FAULTY = ("interrupted", "dropped", "no_usage", "remote_compaction", "revert")

    def open(self, resumed):
        if resumed:
            return self.thread.usage()
        self.thread = Thread(self.name)
        return [Sent({"method": "thread/started", "params": {"thread": {"id": self.name}}})]

    def turn(self, kind):
        thread, sent, status = self.thread, [], "completed"
        if kind == "revert":
            del thread.made[self.draw(st.integers(0, len(thread.made))) :]
            sent.append(thread.say("thread/reverted"))
        billed = requests(self.draw)
        sent += thread.start(self.new_id()) + thread.respond(billed)
        if kind in ("subagent", "outlives"):
            child, made = Thread(self.new_id()), requests(self.draw)
            sent += child.start(self.new_id(), root=thread.turn) + child.respond(made)
            billed += made
            if kind == "outlives":
                made = requests(self.draw)
                return sent + thread.complete(billed) + child.respond(made) + child.complete(made)
            sent += child.complete(None)
        elif kind == "failed":
            sent, status = sent + thread.usage(), "failed"
        elif kind == "overflow":
            thread.made = []
            sent, status = sent + thread.usage(), "failed"
        elif kind in self.FAULTY and kind != "revert":
            billed.append(request(self.draw))  # and never reported
            if kind == "interrupted":
                status = "interrupted"
            elif kind == "dropped":
                sent.append(thread.say("error", error={"message": "stream disconnected before completion"}))
            elif kind == "no_usage":
                sent += thread.item("agentMessage") + thread.usage()
            else:
                sent += thread.item("contextCompaction") + thread.item("contextCompaction", "item/completed")
        return sent + thread.complete(billed, status)

    def kill(self):
        made = requests(self.draw)
        sent = self.thread.start(self.new_id()) + self.thread.respond(made)
        return [*sent, Sent(None, Bill(total(made) + request(self.draw)))]


class Exec(Simulator):
    """Several runs' output, appended."""

    HARNESS, INTERLEAVES = "codex", None
    SOUND = ("plain",)
    FAULTY = ("failed", "overflow", "subagent")

    def open(self, resumed):
        self.made = self.made if resumed else []
        return []

    def begin(self, counted):
        self.made += counted
        return [Sent({"type": "thread.started", "thread_id": self.name}), Sent({"type": "turn.started"})]

    def turn(self, kind):
        billed = requests(self.draw)
        sent = self.begin(billed)
        if kind in ("failed", "overflow"):
            self.made = [] if kind == "overflow" else self.made
            words = "Codex ran out of room in the model's context window." if kind == "overflow" else "400"
            return [*sent, Sent({"type": "turn.failed", "error": {"message": words}}, Bill(total(billed)))]
        if kind == "subagent":
            billed.append(request(self.draw))
            sent.append(Sent({"type": "item.completed", "item": {"type": "collab_tool_call"}}))
        names = ("input_tokens", "cached_input_tokens", "cache_write_input_tokens", "output_tokens")
        usage = dict(zip(names, counts(total(self.made)).values(), strict=True))
        end = {"type": "turn.completed", "usage": usage | {"reasoning_output_tokens": 0}}
        return [*sent, Sent(end, Bill(total(billed).model_copy(update={"reasoning": 0})))]

    def kill(self):
        made = requests(self.draw)
        return [*self.begin(made), Sent(None, Bill(total(made)))]
