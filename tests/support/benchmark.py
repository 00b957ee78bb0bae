"""Speed against the peers, as ratios measured side by side: `python tests/support/benchmark.py [WORD]`.

Each pair is timed in alternation, and the fastest round of each side counts. It needs the `bench` extra, and
exits 1 if a figure is above its limit. A word picks the cases that have it in their name.
`report_benchmark.py` has the daily report, whose start-up counts.
"""

import io
import json
import math
import subprocess
import sys
import tempfile
import timeit
from contextlib import redirect_stdout
from functools import cache, partial
from itertools import cycle
from pathlib import Path

import anthropic
import genai_prices
import tap_benchmark
from big_logs import SOURCES, write_logs
from corpus import RECORDINGS
from langchain_anthropic.chat_models import _create_usage_metadata
from pydantic_ai.usage import RequestUsage, RunUsage
from traffic import INTERLEAVING, TRAFFIC, play

from turnmeter import Meter, cli, logs, normalize
from turnmeter.budget import Budget

ROUNDS = 15
SCRATCH = tempfile.TemporaryDirectory()
USAGE = {
    "input_tokens": 1698,
    "output_tokens": 1476,
    "cache_read_input_tokens": 37462,
    "cache_creation_input_tokens": 17395,
    "cache_creation": {"ephemeral_5m_input_tokens": 5259, "ephemeral_1h_input_tokens": 12136},
    "service_tier": "standard",
}
RESPONSE = {"model": "claude-sonnet-4-6", "usage": USAGE}


def timer(work, number):
    return lambda: timeit.timeit(work, number=number) / number


def normalizing():
    peers = (
        lambda: _create_usage_metadata(anthropic.types.Usage.model_validate(USAGE)),
        lambda: genai_prices.extract_usage(RESPONSE, provider_id="anthropic"),
        lambda: RequestUsage.extract(RESPONSE, provider="anthropic", provider_url="", provider_fallback="anthropic"),
    )
    return timer(lambda: normalize("anthropic", USAGE), 500), lambda: min(timer(peer, 500)() for peer in peers)


def adding():
    a, b = normalize("anthropic", USAGE), normalize("anthropic", USAGE)
    counts = {"input_tokens": 56555, "output_tokens": 1476, "cache_read_tokens": 37462, "cache_write_tokens": 17395}
    run, request = RunUsage(**counts), RequestUsage(**counts)
    return timer(lambda: a + b, 1000), timer(lambda: run + request, 1000)


def metering(streams):
    def meter_all():
        for harness, resumed, lines in streams:
            meter = Meter(harness, resumed=resumed)
            for line in lines:
                meter.feed(line)
            meter.close()

    def parse_all():
        for _, _, lines in streams:
            for line in lines:
                json.loads(line)

    return timer(meter_all, 1), timer(parse_all, 1)


def metering_recordings():
    return metering([(r.harness, s["resumed"], r.lines(s["file"])) for r in RECORDINGS.values() for s in r.streams])


DELTAS = {
    "claude/partial-messages": "text_delta",
    "codex/app-fork": "Message/delta",
    "acp/gemini-tools": "_chunk",
    "opencode/server-turns": "part.delta",
    "copilot/stream-cut": "message_delta",
    "pi/rpc-turns": "text_delta",
    "gemini-cli/stream-router": '"delta"',
    "qwen/tool-loop": "stream_event",
}


def metering_deltas(name):
    """A recording with every text delta repeated, as in a long answer."""
    lines = [line for line in RECORDINGS[name].lines() for _ in range(1000 if DELTAS[name] in line else 1)]
    assert len(lines) > 1000
    return lambda: metering([(RECORDINGS[name].harness, False, lines)])


def command_on_deltas(name):
    def case():
        lines = [line for line in RECORDINGS[name].lines() for _ in range(5000 if DELTAS[name] in line else 1)]
        stream = Path(SCRATCH.name, "deltas.jsonl")
        stream.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return timer(lambda: command("--json", "--fresh", stream), 1), timer(lambda: parse_files([stream]), 1)

    return case


def command(*arguments):
    """In this process, so that start-up is left out."""
    with redirect_stdout(io.StringIO()):
        assert cli.main([*map(str, arguments)]) == 0


def parse_files(paths):
    for path in paths:
        with path.open(encoding="utf-8") as lines:
            for line in lines:
                json.loads(line)


@cache
def home_of(harness, megabytes):
    """Logs in files of 100 KB."""
    home = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    write_logs(home, harness, megabytes * 10**6, file_size=100_000)
    return home


def read_logs(home):
    assert sum(1 for _ in logs.read(home))


def reading_logs(harness):
    home = home_of(harness, 100)
    files = [*home.rglob("*.jsonl")]
    return timer(lambda: read_logs(home), 1), timer(lambda: parse_files(files), 1)


def scaling_logs():
    large, small = (timer(partial(read_logs, home_of("claude", megabytes)), 1) for megabytes in (100, 10))
    return lambda: large() / 10, small


def asking_for_pending():
    """One long invocation, with `pending()` and a budget after each message. The time is for one request."""

    def side(requests):
        def run():
            meter, budget = Meter("claude", resumed=False), Budget(dollars=1000)
            for n in range(requests):
                meter.feed({"type": "assistant", "message": {"id": str(n), **RESPONSE}})
                budget.is_used_up(meter.pending())

        return lambda: timer(run, 1)() / requests

    return side(2000), side(200)


def importing():
    cache = tempfile.TemporaryDirectory()

    def seconds(code):
        script = f"import time; start = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
        # Compiled once and then cached, as an installed package is.
        command = [sys.executable, "-E", "-X", f"pycache_prefix={cache.name}", "-c", script]
        return lambda cache=cache: float(subprocess.check_output(command))

    return seconds("import turnmeter"), seconds("import pydantic\nclass Model(pydantic.BaseModel): count: int")


def scaling(small, large):
    """The same invocations, in meters that have been through (sessions, invocations of each)."""

    def side(sessions, invocations):
        busy = []
        for harness in INTERLEAVING:
            meter, open_sessions = Meter(harness, resumed=False), [TRAFFIC[harness](f"s{n}") for n in range(sessions)]
            for session in open_sessions:
                play(meter, session, 1 + invocations)
            busy.append((meter, cycle(open_sessions)))
        return timer(lambda: [play(meter, next(sessions), 1) for meter, sessions in busy], 50)

    return lambda: (side(*large), side(*small))


CASES = [
    ("normalize an Anthropic usage dict", "the fastest peer", 0.75, normalizing),
    ("a + b, validated", "pydantic-ai, unvalidated", 1.4, adding),
    ("meter the recordings from lines", "json.loads alone", math.inf, metering_recordings),
    *((f"meter deltas: {name.split('/')[0]}", "json.loads alone", 0.3, metering_deltas(name)) for name in DELTAS),
    *((f"command on deltas: {name.split('/')[0]}", "json.loads alone", 1, command_on_deltas(name)) for name in DELTAS),
    *((f"logs.read: {name}", "json.loads alone", math.inf, partial(reading_logs, name)) for name in SOURCES),
    ("read 100 MB of logs, for each MB", "10 MB", 1.25, scaling_logs),
    ("pending() after 2,000 requests", "after 200", 1.25, asking_for_pending),
    ("import turnmeter", "pydantic and one model", 1.25, importing),
    ("meter after 50,000 invocations", "after 5,000", 1.25, scaling((1, 5000), (1, 50_000))),
    ("meter among 10,000 sessions", "among 1,000", 1.25, scaling((1000, 2), (10_000, 2))),
    *tap_benchmark.RATIOS,
]


def table(cases, heading, compare):
    """Print the cases that were asked for, and return whether one misses its limit."""
    missed = False
    print(f"{'work':35}{'against':26}{'ours, us':>10}{'theirs, us':>12}{heading:>10}{'limit':>6}")
    for work, against, limit, case in (case for case in cases if " ".join(sys.argv[1:]) in case[0]):
        sides = case()
        ours, theirs = map(min, zip(*([side() for side in sides] for _ in range(ROUNDS)), strict=True))
        figure = compare(ours, theirs)
        missed |= figure > limit
        print(f"{work:35}{against:26}{ours * 1e6:10.1f}{theirs * 1e6:12.1f}{figure:10.2f}{limit:6}")
    return missed


def main():
    missed = table(CASES, "ratio", lambda ours, theirs: ours / theirs)
    missed |= table(tap_benchmark.EXTRA_TIMES, "more, us", lambda ours, theirs: (ours - theirs) * 1e6)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
