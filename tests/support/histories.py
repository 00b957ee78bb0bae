"""Random histories of simulated harnesses whose bill is known, delivered to a ledger with every kind of trouble.

A history is made from its seed alone. It is `broken` by any of these:

- `over`: after every step, the charge is above the bill only by records that are `shared` or `approximate`.
- `silent`: where each prompt showed itself in a stream or a log that was read, a charge below the bill has a caveat.
- `equal`: tokens and charge equal the bill, if every stream was at some time delivered whole, or every run had `logs=`.
- `flagged`: if every stream was at some time delivered whole, there are no more flagged records than doubts.
- `limit`: what is used of the limit is the charge, and more only beside a flagged record.

A doubt is a prompt whose stream cannot prove where its step starts, or a run that showed nothing by which it could be
known again. A fork that cannot prove its start names its source, since nothing else could tell. `equal` is waived where
two starts fit a step for good: such a fork out of order, or a warm process of an old Claude Code. `over` waits
until every stream is whole if a prompt looked like a new session's: it may hide requests, came before the prompt that
it follows, and had neither `session_id=` nor `logs=`. The manual states that limit.
"""

import json
import random
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID, uuid4

import sqlalchemy

from turnmeter import InvocationUsage
from turnmeter.ledger import Ledger

MAIN, SIDE = "claude-sonnet-4-6", "claude-haiku-4-5"
RATES = {MAIN: (3, 15), SIDE: (1, 5)}
LIMIT = 100_000


def plus(*counts):
    return tuple(map(sum, zip((0, 0), *counts, strict=True)))


def price(model, counts):
    return (counts[0] * RATES[model][0] + counts[1] * RATES[model][1]) / 1e6


def now():
    return datetime.now(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


@dataclass(eq=False)
class Prompt:
    session: str
    hint: str | None  # what a caller could pass as `session_id=`
    messages: list = field(default_factory=list)
    requests: list = field(default_factory=list)  # each one's model, and its input and output
    is_first: bool = False
    is_in_a_fork: bool = False
    is_doubtful: bool = False
    is_ambiguous: bool = False  # even with every other stream, two starts fit it
    needs_hint: bool = False
    was_killed: bool = False  # its harness was, so its stream has no end
    was_whole: bool = False


# Harnesses. Each `prompt` writes the log, and returns the stream and the bill.


class Harness:
    has_logs = can_fork = can_be_killed = has_ids = False
    model = None

    def __init__(self, rng, home):
        self.rng, self.home, self.id = rng, home, None
        self.source = None

    def fresh(self):
        return str(UUID(int=self.rng.getrandbits(128), version=4))

    def counts(self):
        return self.rng.randint(1000, 20_000), self.rng.randint(20, 900)

    def begin(self):
        prompt = Prompt(self.id or self.fresh(), self.id or self.source)
        self.is_first, self.id = self.id is None, prompt.session
        prompt.is_first, prompt.is_in_a_fork = self.is_first, self.source is not None
        return prompt

    def append(self, path, line):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(json.dumps(line, separators=(",", ":")) + "\n")


class Claude(Harness):
    """As the SDK shows it. A process goes on from the totals that the last one saved, which SIGKILL prevents."""

    harness, version, view = "claude", "2.1.358", "sdk"
    has_logs = can_fork = can_be_killed = has_ids = True

    def __init__(self, rng, home):
        super().__init__(rng, home)
        self.totals, self.saved, self.index = {}, {}, 0
        self.is_warm = self.view != "json" and rng.random() < 0.4

    def fork(self):
        self.exit()
        other = type(self)(self.rng, self.home)
        other.source, other.totals = self.id, dict(self.totals)  # its own log has none saved yet
        return other

    def log(self, line, agent=None):
        folder = self.home / "projects/p"
        path = folder / self.id / f"subagents/agent-{agent}.jsonl" if agent else folder / f"{self.id}.jsonl"
        self.append(path, line)

    def line(self, kind, message, agent=None, **more):
        line = {"parentUuid": None, "isSidechain": bool(agent), "type": kind, "message": message, "uuid": self.fresh()}
        line |= {"timestamp": now(), "sessionId": self.id, "version": self.version, "cwd": "/p"} | more
        self.log(line | ({"agentId": agent} if agent else {}), agent)
        return line["uuid"]

    def say(self, prompt, kind, **more):
        prompt.messages.append({"type": kind, "session_id": self.id, "uuid": self.fresh()} | more)

    @staticmethod
    def usage(counts):
        cache = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
        return {"input_tokens": counts[0], "output_tokens": counts[1]} | cache

    @staticmethod
    def rows(totals):
        cache = {"cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
        return {
            model: {"inputTokens": n[0], "outputTokens": n[1], "costUSD": price(model, n)} | cache
            for model, n in totals.items()
        }

    def request(self, prompt, model, tool=None, call=None, agent=None, is_shown=True):
        counts = self.counts()
        prompt.requests.append((model, counts))
        self.totals[model] = plus(self.totals.get(model, (0, 0)), counts)
        block = {"type": "tool_use", "id": call, "name": tool, "input": {}} if tool else {"type": "text", "text": "ok"}
        message = {"id": self.fresh(), "role": "assistant", "model": model, "content": [block]}
        ending = {"stop_reason": "tool_use" if tool else "end_turn", "usage": self.usage(counts)}
        uuid = self.line("assistant", message | ending, agent)
        if is_shown:
            early = message | {"usage": self.usage((counts[0], 1))}
            self.say(prompt, "assistant", message=early, uuid=uuid, parent_tool_use_id=agent and call)
        return counts

    def prompt(self, kill=False):
        rng, prompt, main = self.rng, self.begin(), []
        had_main, is_warm, hidden = MAIN in self.totals, self.index > 0, set()
        self.line("user", {"role": "user", "content": "go"})
        self.say(prompt, "system", subtype="init", claude_code_version=self.version)
        for _ in range(rng.randint(kill, 2)):
            call, agent = self.fresh(), rng.random() < 0.4 and self.fresh()[:8]
            main.append(self.request(prompt, MAIN, "Agent" if agent else "Bash", call))
            if agent:
                self.say(prompt, "system", subtype="task_started", task_id=agent, is_backgrounded=False)
                self.line("user", {"role": "user", "content": "look"}, agent)
                model, is_shown = rng.choice([MAIN, SIDE]), self.view != "json" and rng.random() < 0.6
                self.request(prompt, model, call=call, agent=agent, is_shown=is_shown)
                hidden |= {model, ""} if not is_shown else {model} & {MAIN}
            result = [{"type": "tool_result", "tool_use_id": call, "content": "done"}]
            self.line("user", {"role": "user", "content": result}, toolUseResult={"agentId": agent} if agent else {})
        if kill:
            prompt.was_killed = True
            if rng.random() < 0.5:
                self.totals = dict(self.saved)
            else:
                self.save()
            self.restart()
        else:
            main.append(self.request(prompt, MAIN))
            self.result(prompt, plus(*main))
            cannot_prove = "" in hidden and (MAIN in hidden or not had_main or self.version < "2.1.277")
            may_be_from_zero = prompt.hint is None and self.version >= "2.1.277"
            prompt.is_doubtful = cannot_prove and self.view != "wire" and not may_be_from_zero
            prompt.is_ambiguous = prompt.is_doubtful and is_warm and self.version < "2.1.277"
            prompt.needs_hint = self.is_first and "" in hidden
            if not self.is_warm or rng.random() < 0.2:
                self.exit()
        if self.view == "json":
            prompt.messages = [] if kill else prompt.messages[-1:]
        return prompt

    def clear(self):
        """`/clear` in a warm process: a new session, whose totals start at zero."""
        prompt = self.begin()
        self.say(prompt, "system", subtype="init", claude_code_version=self.version)
        self.say(prompt, "conversation_reset")
        self.save()
        self.id, self.source, self.totals, self.saved = self.fresh(), None, {}, {}
        self.result(prompt, (0, 0))
        prompt.is_doubtful = True  # it hides what background work had spent
        return prompt

    def result(self, prompt, main):
        rows = self.rows(self.totals)
        more = {"total_cost_usd": sum(row["costUSD"] for row in rows.values()), "modelUsage": rows}
        if self.view == "wire":
            own = {model: plus(*(n for each, n in prompt.requests if each == model)) for model, _ in prompt.requests}
            more |= {"model_usage_since_last_result": self.rows(own), "result_index": self.index}
        self.say(prompt, "result", subtype="success", is_error=False, usage=self.usage(main), **more)
        self.index += 1

    def save(self):
        self.saved, rows = dict(self.totals), self.rows(self.totals)
        cost = sum(row["costUSD"] for row in rows.values())
        self.log({"type": "cost-state", "sessionId": self.id, "totalCostUSD": cost, "modelUsage": rows})

    def exit(self):
        if self.index:
            self.save()
            self.restart()

    def restart(self):
        self.index = 0


class ClaudeJson(Claude):
    view = "json"


class ClaudeWire(Claude):
    view = "wire"


class OldClaude(Claude):
    """Each process starts its totals at zero."""

    version, can_fork = "2.1.236", False

    def save(self):
        pass

    def restart(self):
        self.index, self.totals = 0, {}


class Exec(Harness):
    """`codex exec --json`: no ids, and only the thread's total."""

    harness, model = "codex", SIDE
    has_logs = can_fork = can_be_killed = True
    total = (0, 0)

    def fork(self):
        other = type(self)(self.rng, self.home)
        other.source, other.total = self.id, self.total
        return other

    def log(self, kind, payload):
        path = self.home / f"sessions/2026/09/10/rollout-2026-09-10T12-00-00-{self.id}.jsonl"
        self.append(path, {"timestamp": now(), "type": kind, "payload": payload})

    @staticmethod
    def usage(counts):
        rest = {"cached_input_tokens": 0, "reasoning_output_tokens": 0, "total_tokens": sum(counts)}
        return {"input_tokens": counts[0], "output_tokens": counts[1]} | rest

    def prompt(self, kill=False):
        prompt, turn = self.begin(), self.fresh()
        prompt.is_doubtful = prompt.needs_hint = self.is_first and self.source is not None
        if self.is_first:
            self.log("session_meta", {"id": self.id, "cli_version": "0.167.0", "source": "exec", "cwd": "/p"})
        self.log("event_msg", {"type": "task_started", "turn_id": turn})
        self.log("turn_context", {"turn_id": turn, "model": SIDE})
        pairs = []
        for _ in range(self.rng.randint(1, 3)):
            counts = self.counts()
            prompt.requests.append((SIDE, counts))
            self.total = plus(self.total, counts)
            pairs.append((self.total, counts))
            self.log("token_usage_record", {"turn_id": turn, "response_id": self.fresh(), "usage": self.usage(counts)})
            info = {"total_token_usage": self.usage(self.total), "last_token_usage": self.usage(counts)}
            self.log("event_msg", {"type": "token_count", "info": info})
        prompt.messages, prompt.was_killed = self.stream(prompt, turn, pairs), kill
        if kill:
            prompt.messages.pop()
        else:
            self.log("event_msg", {"type": "task_complete", "turn_id": turn})
        return prompt

    def stream(self, prompt, turn, pairs):
        start = [{"type": "thread.started", "thread_id": self.id}, {"type": "turn.started"}]
        return [*start, {"type": "turn.completed", "usage": self.usage(self.total)}]


class AppServer(Exec):
    """Codex's notifications for one turn, which have a total for each request."""

    has_ids = True

    def stream(self, prompt, turn, pairs):
        def sent(counts):
            return {"inputTokens": counts[0], "outputTokens": counts[1], "cachedInputTokens": 0}

        def note(method, **params):
            return {"method": method, "params": {"threadId": self.id, "turnId": turn} | params}

        prompt.is_doubtful = prompt.needs_hint = False
        usages = [{"total": sent(total), "last": sent(last)} for total, last in pairs]
        updates = [note("thread/tokenUsage/updated", tokenUsage=usage) for usage in usages]
        end = note("turn/completed", turn={"id": turn, "status": "completed", "items": []})
        return [note("turn/started", turn={"id": turn, "status": "inProgress", "items": []}), *updates, end]


class Qwen(Harness):
    harness, model, has_ids = "qwen", SIDE, True
    total = (0, 0)

    def prompt(self, kill=False):
        def usage(counts):
            rest = {"cache_read_input_tokens": 0, "total_tokens": sum(counts)}
            return {"input_tokens": counts[0], "output_tokens": counts[1]} | rest

        prompt = self.begin()
        prompt.requests = [(SIDE, self.counts()) for _ in range(self.rng.randint(1, 3))]
        self.total = plus(self.total, *(counts for _, counts in prompt.requests))
        messages = [{"type": "system", "subtype": "init", "qwen_code_version": "0.24.4"}]
        messages += [{"type": "assistant", "message": {"model": SIDE, "usage": usage(n)}} for _, n in prompt.requests]
        messages += [{"type": "result", "is_error": False, "num_turns": 1, "usage": usage(self.total)}]
        prompt.messages = [message | {"session_id": self.id, "uuid": self.fresh()} for message in messages]
        return prompt


class Cline(Harness):
    """It reports each request, and has no id until its result."""

    harness, model = "cline", SIDE

    def prompt(self, kill=False):
        def message(kind, **payload):
            return {"type": kind, "payload": {"sessionId": self.id, **payload}}

        prompt = self.begin()
        prompt.requests = [(SIDE, self.counts()) for _ in range(self.rng.randint(1, 3))]
        prompt.messages = [message("status", status="running")]
        for _, counts in prompt.requests:
            usage = {"inputTokens": counts[0], "outputTokens": counts[1], "cost": price(SIDE, counts)}
            prompt.messages.append(message("agent_event", event={"type": "iteration_start"}))
            prompt.messages.append(message("agent_event", event={"type": "usage", **usage}))
        result = {"finishReason": "completed", "model": {"id": SIDE}, "startedAt": now(), "endedAt": now()}
        prompt.messages += [message("status", status="idle"), result]
        return prompt


HARNESSES = [Claude, Claude, Claude, ClaudeJson, ClaudeWire, OldClaude, Exec, Exec, Exec, AppServer, Qwen, Cline]


# The service


class Database:
    """A ledger whose database can be taken down. Each worker's death is an outage from which nothing is recovered."""

    def __init__(self, engine):
        self.is_down = False

        @sqlalchemy.event.listens_for(engine, "before_cursor_execute")
        def refuse(connection, cursor, statement, *_):
            if self.is_down:
                raise sqlalchemy.exc.OperationalError(statement, None, engine.dialect.loaded_dbapi.OperationalError())

        self.ledger = Ledger(engine)


class History:
    def __init__(self, database, home, seed):
        self.database, self.ledger, self.tenant = database, database.ledger, uuid4().hex
        self.rng = rng = random.Random(seed)
        self.kind, self.home = rng.choice(HARNESSES), home
        self.sessions = [self.kind(rng, home)]
        self.hints, self.trouble = rng.choice([0, 0.5, 1]), rng.choice([0, 0.3, 0.6])
        self.logs = rng.choice([0, 0, 0.5, 1, 1]) if self.kind.has_logs else 0
        self.kills = self.kind.can_be_killed and rng.random() < 0.25
        self.prompts, self.queue, self.blocks, self.steps, self.broken = [], [], [], [], {}
        self.blanks = 0  # runs that showed nothing by which they could be known again
        self.traced, self.shown, self.is_in_order = set(), set(), True
        self.has_looked_new = False

    def play(self):
        rng = self.rng
        self.ledger.set_limit(self.tenant, LIMIT, per=None)
        for _ in range(rng.randint(2, 6)):
            self.next_prompt()
            while self.prompts and rng.random() < self.trouble / 2:
                self.deliver(rng.choice(self.prompts), rng.choice(["whole", "whole", "cut", "dies", "outage"]))
        if rng.random() < 0.8:
            self.queue += [prompt for prompt in self.prompts if not prompt.was_whole and prompt not in self.queue]
        rng.shuffle(self.queue)
        for prompt in self.queue:
            self.deliver(prompt, "whole")
        self.leave_blocks()
        is_settled = self.logs == 1 and len(self.traced) == len(self.prompts)
        if is_settled and not all(prompt.was_whole for prompt in self.prompts):
            for session in self.sessions:
                self.run(session.id, True, session.prompt, "whole")
        self.judge(is_settled)

    def next_prompt(self):
        rng, session = self.rng, self.rng.choice(self.sessions)
        if session.id and self.kind.can_fork and rng.random() < 0.15:
            session = session.fork()
            self.sessions.append(session)
        if rng.random() < self.trouble / 4:
            self.run(session.id, rng.random() < self.logs, None, "fails to start")

        def start():
            if self.kind is Claude and session.index and self.logs < 1 and rng.random() < 0.25:
                return session.clear()
            return session.prompt(kill=self.kills and rng.random() < 0.3)

        how = rng.choice(["cut", "dies", "outage", "queued", "queued", "lingers"])
        how = how if rng.random() < self.trouble else "whole"
        if how == "queued":
            self.prompts.append(start())
            self.queue.append(self.prompts[-1])
        else:
            is_told = rng.random() < self.hints or (session.source and not self.knows(session.id))
            hint = (session.id or session.source) if is_told else None
            self.run(hint, rng.random() < self.logs, start, how)

    def deliver(self, prompt, how):
        is_told = self.rng.random() < self.hints or prompt.needs_hint
        is_told |= prompt.is_in_a_fork and not self.knows(prompt.session, before=prompt) and not prompt.is_first
        self.run(prompt.hint if is_told else None, self.rng.random() < self.logs, lambda: prompt, how)

    def knows(self, session, before=None):
        """Whether the ledger has had an earlier prompt of a session whole."""
        earlier = self.prompts[: self.prompts.index(before)] if before else self.prompts
        return any(prompt.session == session and prompt.was_whole for prompt in earlier)

    def run(self, hint, has_logs, start, how):
        """One `track`. The harness starts inside it, unless its output has waited in a queue."""
        terms = {"session_id": hint, "logs": self.home if has_logs else None, "model": self.kind.model}
        block = self.ledger.track(self.kind.harness, tenant=self.tenant, reserve=0.01, **terms)
        run, prompt, messages, cut = block.__enter__(), None, [], 0
        if start:
            prompt = start()
            is_live = prompt not in self.prompts
            self.prompts += [prompt] * is_live
            messages = prompt.messages
            cut = self.rng.randint(0, max(len(messages) - 1, 0) + (how == "outage"))
            messages = messages[:cut] if how in ("cut", "dies") else messages
            prompt.was_whole |= how not in ("cut", "dies") and not prompt.was_killed
            self.is_in_order &= not self.queue and all(each.was_whole for each in self.prompts)
            self.has_looked_new |= not hint and not has_logs and self.looks_new(prompt)
            # A late stream with no id and no total does not tell a first prompt from one that is older than the ledger.
            seems_older = self.kind is Exec and prompt.is_first and not is_live
            if prompt.was_whole or (not seems_older and (hint == prompt.session or len(messages) > 1)):
                self.traced.add(prompt)
            if len(messages) > 1 or prompt.was_whole:
                self.shown.add(prompt)
        is_blank = not start or (how in ("cut", "dies") and (cut < 3 or self.kind is Exec))
        self.blanks += is_blank
        number = prompt and self.prompts.index(prompt)
        self.steps.append(f"prompt {number}: {how} at {cut}, hint {hint and hint[:4]}, logs {has_logs}")
        for index, message in enumerate(messages):
            self.database.is_down = how == "outage" and index >= cut
            run.feed(message)
        if how == "lingers":
            self.blocks.append(block)
        elif how in ("dies", "outage"):
            self.database.is_down = True
            with suppress(sqlalchemy.exc.SQLAlchemyError):
                block.__exit__(None, None, None)
            self.database.is_down = False
            for record in run.records * self.rng.randint(1, 2) if how == "outage" else ():
                self.ledger.add(InvocationUsage.model_validate_json(record.model_dump_json()), tenant=self.tenant)
        else:
            block.__exit__(None, None, None)
            if self.rng.random() < 0.5:
                self.leave_blocks()
        self.check_the_ceiling()

    def looks_new(self, prompt):
        if self.kind is Qwen:
            return not prompt.is_first and not self.prompts[0].was_whole
        has_a_subagent = any(message.get("subtype") == "task_started" for message in prompt.messages)
        return has_a_subagent and prompt.is_first and prompt.is_in_a_fork and not self.is_in_order

    def leave_blocks(self):
        while self.blocks:
            self.blocks.pop().__exit__(None, None, None)

    # The oracle

    def bill(self):
        requests = [request for prompt in self.prompts for request in prompt.requests]
        return sum(sum(counts) for _, counts in requests), sum(price(*request) for request in requests)

    def charge(self):
        return sum(line.charge.low for line in self.ledger.statement(self.tenant) if line.charge)

    def check_the_ceiling(self):
        if self.has_looked_new and not all(prompt.was_whole for prompt in self.prompts):
            return
        records, (tokens, dollars) = self.ledger.records(self.tenant), self.bill()
        sure = [record for record in records if record.tokens_caveat not in ("shared", "approximate")]
        counted = sum(record.tokens.total for record in sure if record.tokens)
        if counted > tokens:
            self.broken.setdefault("over", f"{counted} tokens with no caveat that allows it, of {tokens}")
        charges = [line.charge for line in self.ledger.statement(self.tenant) if line.charge]
        if charges and sum(charges).low > dollars + 1e-7 and sum(charges).caveat in (None, "partial"):
            self.broken.setdefault("over", f"${sum(charges).low} with no caveat that allows it, of ${dollars}")

    def judge(self, is_settled):
        self.check_the_ceiling()
        records, (tokens, dollars), charged = self.ledger.records(self.tenant), self.bill(), self.charge()
        counted = sum(record.tokens.total for record in records if record.tokens)
        flagged = [record for record in records if record.tokens_caveat or record.tokens is None]
        is_whole = all(prompt.was_whole for prompt in self.prompts)
        said = f"{counted} tokens and ${charged:.6f}, of {tokens} and ${dollars:.6f}"
        has_a_blind_fork = any(each.is_doubtful and each.is_first for each in self.prompts) and not self.is_in_order
        can_know = not (has_a_blind_fork or any(prompt.is_ambiguous for prompt in self.prompts))
        if ((is_whole and can_know) or is_settled) and (counted != tokens or abs(charged - dollars) > 1e-7):
            self.broken["equal"] = said
        if counted < tokens and not flagged and (is_settled or self.shown == {*self.prompts}):
            self.broken["silent"] = said
        doubts = sum(prompt.is_doubtful for prompt in self.prompts) + self.blanks * (1 + (self.kind is Exec))
        if is_whole and len(flagged) > doubts:
            self.broken["flagged"] = f"{len(flagged)} records, with {doubts} doubts"
        with self.ledger.track(self.kind.harness, tenant=self.tenant, reserve=0) as run:
            beyond = LIMIT - run.remaining - charged  # for spend with no price, or no figure
            if beyond < -1e-6 or (beyond > 1e-6 and not flagged):
                self.broken["limit"] = f"${LIMIT - run.remaining:.6f} of the limit is used, and ${charged:.6f} charged"

    def show(self):
        print(self.kind.__name__, *self.steps, sep="\n  ")
        for number, prompt in enumerate(self.prompts):
            bill = sum(sum(counts) for _, counts in prompt.requests)
            flags = " killed" * prompt.was_killed + " doubtful" * prompt.is_doubtful
            print(f"  billed {number}: {prompt.session[:4]} {bill} in {len(prompt.messages)} messages{flags}")
        for each in self.ledger.records(self.tenant):
            figures = each.tokens and each.tokens.total, each.tokens_caveat, each.cost, each.cost_caveat
            print("  stored:", (each.session_id or "")[:4], each.outcome, *figures, each.key[:12])
