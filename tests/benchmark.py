"""Speed against the peers, as ratios measured side by side: `python tests/benchmark.py` (extra `bench`).

Each pair is timed in alternation, and the fastest round of each side counts. It exits 1 if a ratio misses its goal.
"""

import json
import subprocess
import sys
import tempfile
import timeit
from itertools import cycle

import anthropic
import genai_prices
from corpus import RECORDINGS
from langchain_anthropic.chat_models import _create_usage_metadata
from pydantic_ai.usage import RequestUsage, RunUsage
from traffic import TRAFFIC, play

from turnmeter import Meter, normalize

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


def metering_deltas():
    """Three harnesses' recordings, with every text delta repeated as in a long answer."""
    marks = {"claude/partial-messages": "text_delta", "codex/app-fork": "Message/delta", "acp/gemini-tools": "_chunk"}
    streams = []
    for name, mark in marks.items():
        lines = [line for line in RECORDINGS[name].lines() for _ in range(1000 if mark in line else 1)]
        streams.append((RECORDINGS[name].harness, False, lines))
    return metering(streams)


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
        for harness, traffic in TRAFFIC.items():
            meter, open_sessions = Meter(harness, resumed=False), [traffic(f"s{n}") for n in range(sessions)]
            for session in open_sessions:
                play(meter, session, 1 + invocations)
            busy.append((meter, cycle(open_sessions)))
        return timer(lambda: [play(meter, next(sessions), 1) for meter, sessions in busy], 50)

    return lambda: (side(*large), side(*small))


CASES = [
    ("normalize an Anthropic usage dict", "the fastest peer", 0.75, normalizing),
    ("a + b, validated", "pydantic-ai, unvalidated", 2.0, adding),
    ("meter the recordings from lines", "json.loads alone", 1.5, metering_recordings),
    ("meter a stream of text deltas", "json.loads alone", 0.6, metering_deltas),
    ("import turnmeter", "pydantic and one model", 1.25, importing),
    ("meter after 50,000 invocations", "after 5,000", 1.25, scaling((1, 5000), (1, 50_000))),
    ("meter among 10,000 sessions", "among 1,000", 1.25, scaling((1000, 2), (10_000, 2))),
]


def main():
    missed = False
    print(f"{'work':35}{'against':26}{'ours, us':>10}{'theirs, us':>12}{'ratio':>7}{'goal':>6}")
    for work, against, goal, case in CASES:
        sides = case()
        ours, theirs = map(min, zip(*([side() for side in sides] for _ in range(40)), strict=True))
        missed |= ours / theirs > goal
        print(f"{work:35}{against:26}{ours * 1e6:10.1f}{theirs * 1e6:12.1f}{ours / theirs:7.2f}{goal:6}")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
