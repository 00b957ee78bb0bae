"""Spend of a known price, and workers that deliver it to a ledger. Haiku's input is $1 for a million tokens."""

import multiprocessing
import os
import signal
import time
from contextlib import suppress
from uuid import uuid4

import price_tables

from turnmeter import InvocationUsage
from turnmeter.ledger import Ledger, LimitReached

HAIKU = "claude-haiku-4-5"
processes = multiprocessing.get_context("forkserver")  # a plain fork would inherit open connections
processes.set_forkserver_preload(["turnmeter.ledger"])


def prompt(*dollars, session=None, before=0, at=None):
    """Claude Code's `init`, a request for each amount, and the `result` of a session that had spent `before`."""
    usages = [{"input_tokens": round(amount * 1e6), "output_tokens": 0} for amount in (*dollars, sum(dollars))]
    total = round(before + sum(dollars), 10)
    row = {"inputTokens": round(total * 1e6), "outputTokens": 0, "costUSD": total}
    row |= {"cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
    messages = [
        {"type": "system", "subtype": "init", "claude_code_version": "2.1.358"},
        *({"type": "assistant", "message": {"id": uuid4().hex, "model": HAIKU, "usage": each}} for each in usages[:-1]),
        {"type": "result", "usage": usages[-1], "total_cost_usd": total, "modelUsage": {HAIKU: row}},
    ]
    common = {"session_id": session or uuid4().hex, "written_at": at and at.isoformat()}
    return [message | common | {"uuid": uuid4().hex} for message in messages]


def exec_run(total, session="t"):
    """`codex exec`, which has no ids, names no model, and counts nothing before its end."""
    usage = {"input_tokens": total, "cached_input_tokens": 0, "output_tokens": 0, "reasoning_output_tokens": 0}
    start = [{"type": "thread.started", "thread_id": session}, {"type": "turn.started"}]
    return [*start, {"type": "turn.completed", "usage": usage}]


def record_of(dollars, model=HAIKU, **more):
    tokens = {"input": round(dollars * 1e6), "output": 0}
    fields = {"harness": "x", "key": uuid4().hex, "tokens": tokens, "models": [{"model": model, "tokens": tokens}]}
    return InvocationUsage(**fields | more)


def feed(run, messages):
    for message in messages:
        run.feed(message)


def deliver(ledger, messages, harness="claude", tenant="acme", **options):
    with ledger.track(harness, tenant=tenant, **options) as run:
        feed(run, messages)
    return run.records


def charged(ledger, tenant="acme", **period):
    return round(sum(line.charge.low for line in ledger.statement(tenant, **period) if line.charge), 10)


def remaining(ledger, tenant="acme"):
    with ledger.track("claude", tenant=tenant, reserve=0) as run:
        return run.remaining


def is_admitted(ledger, reserve):
    with suppress(LimitReached), ledger.track("claude", tenant="acme", reserve=reserve):
        return True
    return False


def eventually(is_true):
    """Wait for what another thread is to do. The limit only ends a wait that would never end."""
    give_up = time.monotonic() + 30
    while not is_true():
        assert time.monotonic() < give_up
        time.sleep(0.01)


def die_after(url, messages, harness="claude", **options):
    worker = processes.Process(target=_feed_and_die, args=(url, messages, harness, options))
    worker.start()
    worker.join(60)
    assert worker.exitcode == -signal.SIGKILL


def _feed_and_die(url, messages, harness, options):
    price_tables.reset()
    with Ledger(url).track(harness, tenant="acme", **options) as run:
        feed(run, messages)
        os.kill(os.getpid(), signal.SIGKILL)


def race_for_a_reserve(url, barrier):
    barrier.wait()
    ledger = Ledger(url)
    ledger.set_limit("acme", 0.75)
    try:
        with ledger.track("claude", tenant="acme", reserve=0.25):
            barrier.wait()
            return True
    except LimitReached:
        barrier.wait()
        return False
