"""One scenario: its prompts, their bills, and the harness's raw output saved as a recording."""

import asyncio
import json
import os
import platform
import shlex
import subprocess
import time
from importlib.resources import files
from itertools import accumulate
from pathlib import Path
from types import SimpleNamespace

from corpus import COUNTS, Recording, flat

# List prices in USD for a million tokens, in the order of COUNTS.
PRICES = {"claude-sonnet-4-6": (3, 15, 0.3, 3.75), "claude-haiku-4-5": (1, 5, 0.1, 1.25), "mock": (2, 10, 0.2, 2.5)}
MODULES = Path(__file__).parent / "node_modules"  # from `npm install --prefix tests/live`
MACHINE = {"x86_64": "x64", "aarch64": "arm64"}.get(platform.machine())
OPENCODE = str(MODULES / f"opencode-linux-{MACHINE}" / "bin" / "opencode")


def bundled_claude():
    return files("claude_agent_sdk") / "_bundled" / "claude"


def lines_of(page):
    """What a page's first `py` block defines. Such a block needs a harness, so it runs here and nowhere else."""
    names = {}
    exec((Path(__file__).parents[2] / page).read_text().partition("```py\n")[2].partition("```")[0], names)
    return SimpleNamespace(**names)


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 120))


def price(entry, rates):
    return sum(flat(entry)[name] * rate for name, rate in zip(COUNTS, rates, strict=True)) / 1e6


class Rig:
    def __init__(self, api, scratch, recordings):
        self.api, self.scratch, self.recordings = api, scratch, recordings
        self.streams, self.prompts = [], []

    def process(self, *, resumed=False):
        """The file for the next process's output."""
        name = f"stream.{len(self.streams) + 1}.jsonl" if self.streams else "stream.jsonl"
        self.streams.append({"file": name, "resumed": resumed})
        return self.scratch / name

    def teed(self, program, *, resumed=False):
        """A launcher of `program` that keeps a copy of its output."""
        copy = self.process(resumed=resumed)
        launcher = copy.with_suffix(".sh")
        launcher.write_text(f'#!/bin/bash\nexec {shlex.quote(str(program))} "$@" > >(tee {shlex.quote(str(copy))})\n')
        launcher.chmod(0o700)
        return str(launcher)

    def prompt(self, script, *, tokens="exact", cost="exact"):
        """The text of the next prompt. `tokens` and `cost` say what the raw output allows a meter to know."""
        self.prompts.append({"stream": self.streams[-1]["file"], "expect": {"tokens": tokens, "cost": cost}})
        return f"[[{len(self.prompts) - 1}:{script}]]"

    def requests(self, prompt):
        return [entry for entry in self.api.log if entry["prompt"] == prompt % len(self.prompts)]

    def billed(self, prompt=-1):
        requests = [flat(entry) for entry in self.requests(prompt)]
        assert requests, "the harness made no request"
        return {name: sum(request[name] for request in requests) for name in COUNTS}

    def cost(self, prompt=-1):
        requests = self.requests(prompt)
        if any(entry["model"] not in PRICES for entry in requests):
            return None
        return round(sum(price(entry, PRICES[entry["model"]]) for entry in requests), 10)

    def overshoot(self, limit, rates):
        """How many requests were billed after the one that reached the limit, and the dollars beyond it."""
        spent = [*accumulate(price(entry, rates) for entry in self.requests(-1))]
        late = sum(total >= limit for total in spent) - 1
        print(f"a limit of ${limit}: ${spent[-1]:.4f} billed, {late} of {len(spent)} requests late")
        return late

    def kill_when_it_hangs(self, argv, kill):
        """Start a process group, and send it the signal once the API has begun a response that it will not finish."""
        self.api.hanging.clear()
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, process_group=0) as process:
            has_hung = self.api.hanging.wait(90)
            time.sleep(1)  # for the harness to log what came before
            os.killpg(process.pid, kill)
        assert has_hung
        time.sleep(2)  # for its children to go

    def configure_opencode(self):
        assert Path(OPENCODE).exists(), "OpenCode is missing: npm install --prefix tests/live"
        cost = dict(zip(("input", "output", "cache_read", "cache_write"), PRICES["mock"], strict=True))
        model = {"tool_call": True, "limit": {"context": 200000, "output": 8000}, "cost": cost}
        options = {"baseURL": f"{self.api.url}/v1", "apiKey": "dummy"}
        config = {
            "model": "mock/mock",
            "enabled_providers": ["mock"],
            "snapshot": False,
            "agent": {"title": {"disable": True}},
            "provider": {"mock": {"npm": "@ai-sdk/openai", "options": options, "models": {"mock": model}}},
        }
        os.environ.update(OPENCODE_CONFIG_CONTENT=json.dumps(config), npm_config_offline="true")
        for feature in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
            os.environ[f"OPENCODE_DISABLE_{feature}"] = "1"

    def assert_exact(self, record, outcome="completed", prompt=-1):
        got = (record.outcome, counts(record), record.tokens_caveat, record.cost, record.cost_caveat)
        assert got == (outcome, self.billed(prompt), None, self.cost(prompt), None)

    def save(self, name, *, version, format, ends_invocation):
        """Write the recording, and hold its replay in every view against the bill."""
        folder = self.recordings / name
        folder.mkdir(parents=True, exist_ok=True)
        ends = []
        for stream in self.streams:
            text = (self.scratch / stream["file"]).read_text()
            for path, stand_in in ((self.scratch, "/home/user"), (Path(__file__).parents[2], "/home/user/turnmeter")):
                text = text.replace(str(path), stand_in)
            (folder / stream["file"]).write_text(text)
            ends += [n for n, line in enumerate(text.splitlines(), 1) if ends_invocation(json.loads(line))]
        for index, (prompt, line) in enumerate(zip(self.prompts, ends, strict=True)):
            billed = self.billed(index)
            cache = {"read": billed.pop("read"), "write": billed.pop("write")}
            if folder.parent.name == "claude":  # the Messages API says that every write is for 5 minutes
                cache["writeEphemeral5m"] = cache["write"]
            prompt.update(ends=[line], billed={**billed, "cache": cache}, cost=self.cost(index))
            prompt["requests"] = self.requests(index)
            if index == 0 or prompt["stream"] != self.prompts[index - 1]["stream"]:
                prompt["weakerViews"] = ["unstated", "cold"] if index else ["unstated"]
        truth = {"harness": folder.parent.name, "version": version, "format": format, "streams": self.streams}
        (folder / "truth.json").write_text(json.dumps({**truth, "invocations": self.prompts}, indent=1) + "\n")
        recording = Recording(folder)
        assert not [verdict for view in recording.views for verdict in recording.verdicts(view) if "wrong" in verdict]


def counts(record):
    return {name: flat(record.tokens)[name] for name in COUNTS}
