"""A heavy user's made-up home, with its bill: 90 days of Claude Code and Codex in 16 projects, shaped as real logs."""

import json
import os
import random
import uuid
from collections import Counter
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path

DAYS = 90
PROJECTS = [f"/home/dev/work/{name}" for name in (
    "shop-api", "shop-web", "infra", "billing-service", "data-pipeline", "mobile-app", "docs-site", "search-indexer",
    "auth-gateway", "design-system", "admin-console", "etl-jobs", "cli-tools", "dotfiles", "blog", "experiments",
)]  # fmt: skip
WEIGHTS = [1 / rank**1.1 for rank in range(1, len(PROJECTS) + 1)]
TOOLS = {"Bash": 38, "Read": 23, "Edit": 21, "Grep": 8, "Write": 2, "TaskUpdate": 4, "mcp__docs__search": 4}
WORDS = [
    "return",
    "if",
    "err",
    "nil",
    "value",
    "result",
    "self",
    "config",
    "request",
    "handler",
    "for",
    "in",
    "range",
    "len",
    "key",
    "name",
    "path",
    "items",
    "count",
]


class Log:
    """One file that is appended to, with its own clock."""

    def __init__(self, home, path, at, cwd, session):
        self.home, self.path, self.at, self.cwd, self.session = home, path, at, cwd, session
        self.rng = home.rng
        self.lines = []
        self.size = 0
        self.context = 18_000

    def tick(self, seconds):
        self.at += timedelta(seconds=self.rng.uniform(0.2, 1.8) * seconds)
        return self.at.isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def put(self, line):
        self.lines.append(json.dumps(line, separators=(",", ":"), ensure_ascii=False) + "\n")

    def save(self):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            written = file.write("".join(self.lines).encode())
        os.utime(self.path, (self.at.timestamp(),) * 2)
        self.size += written
        self.home.size += written
        self.lines = []

    def next_counts(self):
        """The tokens that are read from the cache, those that are new, and the output."""
        read = self.context if self.context < 190_000 else 30_000
        new = self.rng.randint(200, 4000)
        self.context = read + new
        return read, new, int(self.rng.lognormvariate(5.6, 0.9)) + 1


class Claude(Log):
    def __init__(self, home, at, cwd, parent=None):
        folder = home.root / ".claude/projects" / cwd.replace("/", "-")
        session = parent.session if parent else home.uuid()
        self.agent = "a" + home.hex(16) if parent else None
        path = folder / (f"{session}/subagents/agent-{self.agent}.jsonl" if parent else f"{session}.jsonl")
        super().__init__(home, path, at, cwd, session)
        self.model = "claude-haiku-4-5" if parent else self.rng.choice(["claude-opus-4-6"] * 3 + ["claude-sonnet-4-6"])
        self.last = None

    def entry(self, fields, seconds, **after):
        line = {"parentUuid": self.last, "isSidechain": bool(self.agent)}
        line |= {"agentId": self.agent} if self.agent else {}
        self.last = self.home.uuid()
        line |= {**fields, "uuid": self.last, "timestamp": self.tick(seconds), **after}
        about = {"cwd": self.cwd, "sessionId": self.session, "version": "2.1.178", "gitBranch": "main"}
        self.put(line | {"userType": "external", "entrypoint": "cli", **about})

    def prompt(self, requests=None):
        home = self.home
        requests = requests or min(int(self.rng.lognormvariate(1.9, 1.0)) + 1, 120)
        if not self.agent:
            snapshot = {"messageId": home.uuid(), "trackedFileBackups": {"notes": home.text(700)}}
            self.put({"type": "file-history-snapshot", "messageId": home.uuid(), "snapshot": snapshot})
        self.prompt_id = home.uuid()
        words = {"role": "user", "content": "Please " + home.text(500)}
        self.entry({"promptId": self.prompt_id, "type": "user", "message": words}, 2 if self.agent else 120)
        for left in reversed(range(requests)):
            tool = self.rng.choices([*TOOLS], TOOLS.values())[0] if left else None
            if tool and not self.agent and self.rng.random() < 0.025:
                tool = "Agent"
            usage = self.request(tool)
        if not self.agent:
            self.entry({"type": "system", "subtype": "turn_duration", "durationMs": 9000 * requests}, 0.1)
            self.put({"type": "last-prompt", "leafUuid": self.last, "sessionId": self.session})
        self.save()
        return usage

    def request(self, tool):
        home, (read, new, output) = self.home, self.next_counts()
        home.billed.update(input=3, cache_read=read, cache_write=new, output=output, requests=1)
        counts = {"input_tokens": 3, "cache_creation_input_tokens": new, "cache_read_input_tokens": read}
        counts |= {"output_tokens": output}
        counts |= {"cache_creation": {"ephemeral_1h_input_tokens": new, "ephemeral_5m_input_tokens": 0}}
        usage = counts | {"server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0}}
        usage |= {"service_tier": "standard", "inference_geo": "not_available", "speed": "standard"}
        usage |= {"iterations": [counts | {"type": "message"}]}
        blocks, call = [], "toolu_" + home.hex(24)
        if self.rng.random() < 0.5:
            blocks.append({"type": "thinking", "thinking": "", "signature": home.hex(self.rng.randint(300, 2000))})
        if not tool or self.rng.random() < 0.45:
            blocks.append({"type": "text", "text": home.text(450)})
        if tool:
            given = {"text": home.text(1500 if tool in ("Edit", "Write", "Agent") else 150)}
            blocks.append({"type": "tool_use", "id": call, "name": tool, "input": given})
        message = {"model": self.model, "id": "msg_" + home.hex(24), "type": "message", "role": "assistant"}
        ending = {"stop_reason": "tool_use" if tool else "end_turn", "stop_sequence": None, "usage": usage}
        request_id = "req_" + home.hex(24)
        for block in blocks:
            line = {"message": message | {"content": [block]} | ending, "requestId": request_id, "type": "assistant"}
            self.entry(line, 3)
        if tool:
            self.result(tool, call)
        if self.rng.random() < 0.9:
            self.entry({"attachment": {"type": "hook_success", "stdout": home.text(2200)}, "type": "attachment"}, 0.1)
        return usage

    def result(self, tool, call):
        home = self.home
        shown = home.text({"Read": 7000, "Bash": 2200, "Grep": 1500, "mcp__docs__search": 4000}.get(tool, 150))
        if tool == "Agent":
            result = self.subagent(call)
        elif tool == "Read":
            result = {"type": "text", "file": {"filePath": self.cwd + "/main.go", "content": shown}}
        elif tool in ("Edit", "Write"):
            patch = [{"oldStart": 50, "lines": home.text(1200).splitlines()}]
            result = {"filePath": self.cwd + "/main.go", "originalFile": home.text(11000), "structuredPatch": patch}
        else:
            result = {"stdout": shown, "stderr": "", "interrupted": False, "isImage": False}
        message = {"role": "user", "content": [{"tool_use_id": call, "type": "tool_result", "content": shown}]}
        self.entry({"promptId": self.prompt_id, "type": "user", "message": message}, 3, toolUseResult=result)

    def subagent(self, call):
        child = Claude(self.home, self.at, self.cwd, parent=self)
        usage = child.prompt(self.rng.randint(5, 30))
        child.path.with_suffix(".meta.json").write_text(json.dumps({"agentType": "Explore", "toolUseId": call}))
        self.at, self.size = child.at, self.size + child.size
        return {"status": "completed", "agentId": child.agent, "totalTokens": child.context, "usage": usage}

    def fork(self, at, *, is_marked):
        """A new session that starts with copies of these lines. Older versions do not mark them."""
        fork = Claude(self.home, at, self.cwd)
        for text in self.path.read_bytes().splitlines():
            line = json.loads(text)
            if "parentUuid" in line:
                mark = {"forkedFrom": {"sessionId": self.session, "messageUuid": line["uuid"]}} if is_marked else {}
                fork.put(line | {"sessionId": fork.session} | mark)
        fork.last, fork.context = self.last, self.context
        return fork


class Codex(Log):
    def __init__(self, home, at, cwd, parent=None):
        session = home.uuid(at)
        path = home.root / f".codex/sessions/{at:%Y/%m/%d}/rollout-{at:%Y-%m-%dT%H-%M-%S}-{session}.jsonl"
        super().__init__(home, path, at, cwd, session)
        self.parent, self.total = parent, Counter()
        source = {"subagent": {"thread_spawn": {"parent_thread_id": parent.session, "depth": 1}}} if parent else "cli"
        meta = {"id": session, "timestamp": self.tick(0), "cwd": cwd, "originator": "codex-tui"}
        meta |= {"cli_version": "0.139.0", "source": source, "model_provider": "openai"}
        self.entry("session_meta", meta | {"base_instructions": {"text": home.text(12000)}})

    def entry(self, kind, payload, seconds=0.1):
        self.put({"timestamp": self.tick(seconds), "type": kind, "payload": payload})

    def prompt(self, requests=None):
        home = self.home
        self.tick(2 if self.parent else 120)
        turn = home.uuid(self.at)
        self.entry("event_msg", {"type": "task_started", "turn_id": turn, "model_context_window": 258400})
        self.entry("turn_context", {"turn_id": turn, "cwd": self.cwd, "model": "gpt-5.5", "notes": home.text(2000)})
        self.entry("event_msg", {"type": "user_message", "message": home.text(400), "images": []})
        for _ in range(requests or min(int(self.rng.lognormvariate(1.9, 1.0)) + 1, 120)):
            self.request()
            if not self.parent and self.rng.random() < 0.01:
                child = Codex(home, self.at, self.cwd, parent=self)
                child.prompt(self.rng.randint(5, 30))
                self.at, self.size = child.at, self.size + child.size
        self.entry("event_msg", {"type": "task_complete", "turn_id": turn, "last_agent_message": home.text(600)})
        self.save()

    def request(self):
        home, (read, new, output) = self.home, self.next_counts()
        home.billed.update(input=new, cache_read=read, output=output, requests=1)
        last = {"input_tokens": read + new, "cached_input_tokens": read, "output_tokens": output}
        last |= {"reasoning_output_tokens": output // 3, "total_tokens": read + new + output}
        self.total.update(last)
        call = "call_" + home.hex(24)
        self.entry("response_item", {"type": "reasoning", "summary": [], "encrypted_content": home.hex(900)}, 5)
        if self.rng.random() < 0.6:
            words = home.text(550)
            self.entry("event_msg", {"type": "agent_message", "message": words})
            content = [{"type": "output_text", "text": words}]
            self.entry("response_item", {"type": "message", "role": "assistant", "content": content})
        given = {"name": "exec_command", "arguments": home.text(400), "call_id": call}
        self.entry("response_item", {"type": "function_call", **given}, 2)
        shown = home.text(4200)
        if self.rng.random() < 0.5:
            self.entry("event_msg", {"type": "exec_command_end", "call_id": call, "aggregated_output": shown})
        self.entry("response_item", {"type": "function_call_output", "call_id": call, "output": shown}, 2)
        info = {"total_token_usage": dict(self.total), "last_token_usage": last, "model_context_window": 258400}
        limits = {"limit_id": "codex", "primary": {"used_percent": 12.0, "window_minutes": 300}, "plan_type": "pro"}
        self.entry("event_msg", {"type": "token_count", "info": info, "rate_limits": limits})


class Home:
    def __init__(self, root, megabytes=300, seed=1, end=date(2026, 12, 30)):
        self.root, self.rng, self.end = Path(root), random.Random(seed), end
        self.size = 0
        self.billed = Counter()
        self._code = "".join(self._line_of_code() for _ in range(12_000))
        wanted = megabytes * 1e6
        self.long = self._long_session(Claude, 4, wanted * 0.06)
        self._long_session(Claude, 40, wanted * 0.08)
        self._long_session(Codex, 20, wanted * 0.05)
        self.latest = {}
        start = self.size
        while self.size < wanted:
            self._session(int((DAYS - 1) * (wanted - self.size) / (wanted - start)))
        for kind in (Claude, Codex):  # so that the last day has both
            self.latest[kind] = kind(self, self._morning(0), PROJECTS[0])
            self.latest[kind].prompt()

    def grow(self):
        """Three sessions go on, among them a very long one. There is also a new session, and a fork."""
        for log in (self.long, *self.latest.values()):
            log.prompt()
        Claude(self, self.latest[Claude].at, PROJECTS[1]).prompt()
        self.latest[Claude].fork(self.latest[Claude].at, is_marked=False).prompt()

    def _session(self, days_ago):
        kind = Claude if self.rng.random() < 0.7 else Codex
        log = kind(self, self._morning(days_ago), self.rng.choices(PROJECTS, WEIGHTS)[0])
        for _ in range(min(int(self.rng.lognormvariate(0.8, 0.9)) + 1, 30)):
            log.prompt()
        if kind is Claude and self.rng.random() < 0.06:
            log.fork(log.at, is_marked=self.rng.random() < 0.5).prompt()

    def _long_session(self, kind, days_ago, size):
        """It goes on for five days."""
        log = kind(self, self._morning(days_ago), PROJECTS[0])
        for day in range(5):
            log.at = max(log.at, self._morning(days_ago - day))
            log.prompt()
            while log.size < size * (day + 1) / 5:
                log.prompt()
        return log

    def _morning(self, days_ago):
        day = datetime.combine(self.end - timedelta(days_ago), time(7), UTC)
        return day + timedelta(seconds=self.rng.uniform(0, 6 * 3600))

    def _line_of_code(self):
        words = " ".join(self.rng.choices(WORDS, k=self.rng.randint(1, 9)))
        return (
            "\t" * self.rng.randint(0, 3)
            + words
            + self.rng.choice(["", " {", '("name")', ",", " // → ok"] + [""] * 4)
            + "\n"
        )

    def text(self, mean):
        length = min(int(mean * self.rng.lognormvariate(-0.5, 1.0)) + 1, 100_000)
        start = self.rng.randrange(len(self._code) - length)
        return self._code[start : start + length]

    def hex(self, digits):
        return f"{self.rng.getrandbits(4 * digits):0{digits}x}"

    def uuid(self, at=None):
        """Of version 4, or with a time of version 7."""
        if at is None:
            return str(uuid.UUID(self.hex(32), version=4))
        return str(uuid.UUID(f"{int(at.timestamp() * 1000):012x}7{self.hex(3)}8{self.hex(15)}"))
