"""The example service, with real Claude Code. Run with `-s` for the figures in `docs/figures.md`."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress

import billing_service
import pytest
from claude_agent_sdk import ClaudeSDKClient, HookMatcher
from corpus import COUNTS, flat

from turnmeter import UsageTotal
from turnmeter.ledger import Ledger, LimitReached

from .rig import PRICES, price, run


@pytest.fixture
def ledger(rig, options):
    rig.process()
    return Ledger(f"sqlite:///{rig.scratch}/usage.db")


@contextmanager
def worker(rig, script, *session):
    """The service, in a process group that is ended with the block."""
    url = f"sqlite:///{rig.scratch}/usage.db"
    argv = [sys.executable, billing_service.__file__, url, "acme", "ann", rig.prompt(script)]
    with subprocess.Popen(
        [*argv, *session], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, process_group=0
    ) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def ask(ledger, rig, options, script, session=None, user="ann", **more):
    process = options(resume=session, **more)
    return run(billing_service.run_prompt(ledger, "acme", rig.prompt(script), process, user))


def bill(rig):
    return [price(entry, PRICES[entry["model"]]) for entry in rig.api.log]


def charged(ledger):
    return sum(line.charge.low for line in ledger.statement("acme") if line.charge)


def wait_until(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize("workers", [4, *(pytest.param(count, marks=pytest.mark.release) for count in (1, 8))])
def test_workers_under_one_limit_are_billed_at_most_a_request_each_beyond_it(rig, options, ledger, workers):
    ledger.set_limit("acme", 0.5)
    with ExitStack() as stack:
        for process in [stack.enter_context(worker(rig, "loop")) for _ in range(workers)]:
            process.wait(240)
    billed = bill(rig)
    ran = len({entry["prompt"] for entry in rig.api.log})
    print(f"{ran} workers: ${sum(billed):.4f} billed in {len(billed)} requests, ${charged(ledger):.4f} charged")
    assert ran == workers
    assert 0.5 <= sum(billed) <= 0.5 + workers * max(billed)
    assert 0.5 <= charged(ledger) <= sum(billed) + 1e-9
    with pytest.raises(LimitReached):
        ask(ledger, rig, options, "plain")


def test_after_a_kill_and_a_resume_every_finished_request_is_charged_once(rig, options, ledger):
    [first] = ask(ledger, rig, options, "tools")
    with worker(rig, "hangs", first.session_id) as process:
        assert rig.api.hanging.wait(90)
        time.sleep(1)  # for the worker to read the start of the response
        process.kill()
        process.wait(60)
    cut = rig.api.log[-1]
    [last] = ask(ledger, rig, options, "subagent", first.session_id)

    rig.assert_exact(last)
    records = ledger.records("acme")
    assert [record.outcome for record in records] == ["completed", "unfinished", "completed"]
    finished = [flat(entry) for entry in rig.api.log if entry is not cut]
    billed = {name: sum(request[name] for request in finished) for name in COUNTS}
    assert {name: flat(UsageTotal.of(records).tokens)[name] for name in COUNTS} == billed
    print(f"killed: ${sum(bill(rig)):.4f} billed in {len(rig.api.log)} requests, ${charged(ledger):.4f} charged")


def test_a_harness_that_outlives_its_worker_stops_at_the_limit_and_is_charged(rig, options, ledger):
    [first] = ask(ledger, rig, options, "plain")
    ledger.set_limit("acme", 0.15)
    with worker(rig, "loop", first.session_id) as process:
        wait_until(lambda: len(rig.api.log) >= 4)
        process.kill()
        seen = 0
        while seen < len(rig.api.log):
            seen = len(rig.api.log)
            time.sleep(4)
    assert sum(bill(rig)) <= 0.15 + max(bill(rig))
    ledger.set_limit("acme", None)
    ask(ledger, rig, options, "plain", first.session_id)
    print(f"orphan: ${sum(bill(rig)):.4f} billed in {len(rig.api.log)} requests, ${charged(ledger):.4f} charged")
    assert charged(ledger) == pytest.approx(sum(bill(rig)))


def test_a_background_subagent_is_charged_and_a_second_delivery_is_not(rig, options, ledger):
    records = ask(ledger, rig, options, "background")
    assert [record.unprompted for record in records] == [False, True]
    assert charged(ledger) == pytest.approx(sum(bill(rig)))
    with ledger.track("claude", tenant="acme") as again:
        for line in (rig.scratch / rig.streams[-1]["file"]).read_text().splitlines():
            again.feed(line)
    assert charged(ledger) == pytest.approx(sum(bill(rig)))


def test_a_client_that_disconnects_is_charged_every_finished_request(rig, options, ledger):
    async def disconnect():
        process = options()
        work = asyncio.create_task(billing_service.run_prompt(ledger, "acme", rig.prompt("loop"), process))
        await asyncio.to_thread(wait_until, lambda: len(rig.api.log) >= 4)
        work.cancel()
        await asyncio.wait([work])
        assert work.cancelled()

    run(disconnect())
    [record] = ledger.records("acme")
    billed = bill(rig)
    assert (record.outcome, len(billed) < 20) == ("cancelled", True)
    assert sum(billed[:-1]) - 1e-9 <= charged(ledger) <= sum(billed) + 1e-9


def test_a_users_limit_stops_no_other_and_an_export_has_the_bill(rig, options, ledger):
    ledger.set_limit("acme", 0.06, per="day", tag=("user", "ann"))
    ask(ledger, rig, options, "loop")
    with pytest.raises(LimitReached, match="for user 'ann'"):
        ask(ledger, rig, options, "plain")
    sent = []
    cursor = billing_service.export(ledger, "acme", 0, sent.append)
    ask(ledger, rig, options, "subagent", user="bob")
    billing_service.export(ledger, "acme", cursor, sent.append)
    assert sum(entry.amount for entry in sent) == pytest.approx(charged(ledger))
    assert sum(entry.amount for entry in sent if entry.tags == {"user": "bob"}) == pytest.approx(rig.cost())


def test_the_callers_hooks_and_smaller_cap_are_kept(rig, options, ledger):
    heard = []

    async def guard(event, *_):
        heard.append(event["hook_event_name"])
        return {}

    ledger.set_limit("acme", 10)
    hooks = {name: [HookMatcher(hooks=[guard])] for name in ("PreToolUse", "PostToolUse")}
    ask(ledger, rig, options, "loop", hooks=hooks, max_budget_usd=0.04)
    assert (set(heard), sum(bill(rig)) <= 0.04 + max(bill(rig))) == (set(hooks), True)


@pytest.mark.parametrize("is_told", [True, False], ids=["with session_id and logs", "with neither"])
def test_a_warm_client_with_a_run_for_each_prompt_is_charged_the_bill(rig, options, ledger, is_told):
    async def converse():
        terms = {"logs": rig.scratch / ".claude"} if is_told else {}
        async with ClaudeSDKClient(options()) as client:
            for script in ("tools", "subagent", "twin", "plain"):
                async with ledger.track("claude", tenant="acme", **terms) as prompt:
                    await client.query(rig.prompt(script))
                    async for message in client.receive_response():
                        prompt.feed(message)
                if script != "twin":  # the stream hides part of a subagent on the same model, so nothing proves it
                    rig.assert_exact(*prompt.records)
                if is_told:
                    terms["session_id"] = prompt.records[0].session_id

    run(converse())
    assert charged(ledger) == pytest.approx(sum(bill(rig)))
