from . import ZERO, Bill, Sent, Simulator, price, request, requests, total


def api_usage(tokens):
    return {
        "input_tokens": tokens.input,
        "output_tokens": tokens.output,
        "cache_read_input_tokens": tokens.cache.read,
        "cache_creation_input_tokens": tokens.cache.write,
    }


def rows(spent):
    sums = {model: total(tokens for name, tokens in spent if name == model) for model, _ in spent}
    return {
        model: {
            "inputTokens": tokens.input,
            "outputTokens": tokens.output,
            "cacheReadInputTokens": tokens.cache.read,
            "cacheCreationInputTokens": tokens.cache.write,
            "costUSD": price(tokens),
        }
        for model, tokens in sums.items()
    }


class Claude(Simulator):
    """The variants are the wire, the SDK's view of it, and a CLI whose totals start at zero in each process."""

    HARNESS, INTERLEAVES = "claude", "turns"
    SOUND = ("plain", "subagent", "failed", "background")
    FAULTY = ("interrupted", "sse_error", "clear", "lingering")

    def __init__(self, *args):
        super().__init__(*args)
        self.session, self.spent, self.since, self.task = self.name, [], [], None

    @staticmethod
    def variants():
        return ["wire", "sdk", "old"]

    @staticmethod
    def restarts_soundly(variant):
        return variant != "sdk"

    def open(self, resumed):
        self.spent = [] if self.variant == "old" else self.spent
        self.on_disk, self.since, self.index, self.task = list(self.spent), [], 0, None
        return []

    def say(self, kind, bill=None, **fields):
        return Sent({"type": kind, "session_id": self.session, "uuid": self.new_id(), **fields}, bill)

    def init(self):
        return self.say("system", subtype="init", claude_code_version="2.1.81" if self.variant == "old" else "2.1.358")

    def respond(self, tokens, model="claude-sonnet-4-6", counted=None, **fields):
        self.spent.append((model, counted or tokens))
        self.since.append(self.spent[-1])
        usage = api_usage(tokens) | {"output_tokens": 1}
        return self.say("assistant", message={"id": self.new_id(), "model": model, "usage": usage}, **fields)

    def result(self, main, billed, **fields):
        fields = {"subtype": "success", "is_error": False, **fields}
        if self.variant == "wire":
            fields |= {"model_usage_since_last_result": rows(self.since), "result_index": self.index}
        self.since, self.index = [], self.index + 1
        totals = {"modelUsage": rows(self.spent), "total_cost_usd": price(total(t for _, t in self.spent))}
        bill = Bill(total(billed), price(total(billed)))
        return self.say("result", bill, usage=api_usage(total(main)), **totals, **fields)

    def finish_task(self):
        tokens, task, self.task = request(self.draw), self.task, None
        work = self.respond(tokens, "claude-haiku-4-5", parent_tool_use_id="tool")
        return tokens, [work, self.say("system", subtype="task_notification", task_id=task, status="completed")]

    def turn(self, kind):
        sent = self.finish_task()[1] if self.task else []  # its spend lands in this prompt's result
        if kind == "clear":
            sent.append(self.say("conversation_reset"))
            self.session, self.spent, self.on_disk = self.new_id(), [], []
            return [*sent, self.init(), self.result([], [])]
        main, other, fields = requests(self.draw), [], {}
        sent += [self.init(), *map(self.respond, main)]
        if kind in ("subagent", "background", "lingering"):
            self.task = self.new_id()
            sent.append(self.say("system", subtype="task_started", task_id=self.task, task_type="local_agent"))
        if kind == "subagent":
            tokens, work = self.finish_task()
            sent, other = sent + work, [tokens]
        elif kind == "failed":
            fields = {"is_error": True, "terminal_reason": "api_error"}
        elif kind == "interrupted":
            other = [request(self.draw)]
            guess = other[0].model_copy(update={"output": request(self.draw).output})
            if self.variant != "old":  # which leaves the request out
                sent.append(self.respond(other[0], counted=guess, aborted=True))
            fields = {"is_error": True, "subtype": "error_during_execution", "terminal_reason": "aborted_streaming"}
        elif kind == "sse_error":
            main.append(request(self.draw))
        sent.append(self.result(main, main + other, **fields))
        if kind == "background":
            (tokens, work), follow_up = self.finish_task(), request(self.draw)
            sent += [*work, self.init(), self.respond(follow_up)]
            sent.append(self.result([follow_up], [tokens, follow_up], origin={"kind": "task-notification"}))
        return sent

    def leave(self):
        """A task that still runs is an invocation that never ends, and none of its requests has come yet."""
        return [Sent(None, Bill(ZERO, 0.0))] if self.task else []

    def kill(self):
        tokens = request(self.draw)
        sent = [self.init(), self.respond(tokens), Sent(None, Bill(tokens, price(tokens)))]
        self.spent = self.on_disk  # SIGKILL loses all of this process's spend
        return sent
