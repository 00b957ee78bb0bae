import asyncio
import os
import signal
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import billing_service
import claude_agent_sdk
import claude_runtime
import pytest
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, query

from turnmeter import InvocationUsage, Meter, MeterState, logs
from turnmeter.budget import Budget

from .rig import PRICES, counts

BUNDLED = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"


@pytest.fixture
def options(rig):
    os.environ.update(
        ANTHROPIC_BASE_URL=rig.api.url,
        ANTHROPIC_API_KEY="dummy",
        ANTHROPIC_MODEL="claude-sonnet-4-6",
        ANTHROPIC_DEFAULT_SONNET_MODEL="claude-sonnet-4-6",
        ANTHROPIC_DEFAULT_HAIKU_MODEL="claude-haiku-4-5",
        CLAUDE_CODE_TMPDIR=str(rig.scratch),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK="1",
    )
    return lambda resume=None, **more: ClaudeAgentOptions(
        cli_path=rig.teed(BUNDLED, resumed=bool(resume)),
        model="claude-sonnet-4-6",
        permission_mode="default",
        allowed_tools=["Bash(echo:*)", "Agent"],
        resume=resume,
        **more,
    )


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 120))


async def only_record(meter, messages):
    [record] = [record async for message in messages if (record := meter.feed(message))]
    return record


def test_turns_subagent_failure_interrupt_and_resume(rig, options):
    async def scenario():
        meter = Meter("claude", resumed=False)
        async with ClaudeSDKClient(options(include_partial_messages=True)) as client:
            for script, outcome in (("plain", "completed"), ("tools", "completed"), ("fails", "failed")):
                await client.query(rig.prompt(script))
                rig.assert_exact(await only_record(meter, client.receive_response()), outcome)

            await client.query(rig.prompt("hangs", tokens="flagged", cost="flagged"))
            assert await asyncio.to_thread(rig.api.hanging.wait, 60)
            await asyncio.sleep(0.5)  # for the CLI to read the start of the response
            await client.interrupt()
            record = await only_record(meter, client.receive_response())
            assert (record.outcome, record.tokens_caveat, record.cost_caveat) == ("cancelled", *["approximate"] * 2)
            assert counts(record) | {"output": None} == rig.billed() | {"output": None}

            await client.query(rig.prompt("subagent"))
            record = await only_record(meter, client.receive_response())
            rig.assert_exact(record)
            assert {row.model for row in record.models} == {"claude-sonnet-4-6", "claude-haiku-4-5"}
        assert meter.close() == []

        meter = Meter("claude", state=MeterState.model_validate_json(meter.state().model_dump_json()))
        resumed = options(resume=record.session_id)
        rig.assert_exact(await only_record(meter, query(prompt=rig.prompt("tools"), options=resumed)))

    run(scenario())
    version = claude_agent_sdk._cli_version.__cli_version__
    rig.save("claude/live", version=version, format="stream-json", ends_invocation=lambda m: m["type"] == "result")


def test_the_example_runtime_reports_each_invocation_and_guards_its_session(rig, options):
    process = options()
    cleared, second = run(claude_runtime.main(["/clear", rig.prompt("plain")], process))
    assert (cleared.status, second.status) == ("succeeded", "succeeded")

    process = options()
    prompts = [rig.prompt("fails"), rig.prompt("subagent"), "/clear", "never sent"]
    failed, completed, cleared, after = run(claude_runtime.main(prompts, process))
    assert [result.error and result.error.code for result in (failed, completed, cleared, after)] == [
        *("claude_result_failed", None, "claude_session_mismatch", "claude_runtime_unavailable")
    ]
    for prompt, result in enumerate((second, failed, completed)):
        billed = rig.billed(prompt)
        assert result.usage.cost_usd == result.output["cost_usd"] == rig.cost(prompt)
        assert result.usage.input_tokens == billed["input"] + billed["read"] + billed["write"]
        assert (result.usage.cached_input_tokens, result.usage.output_tokens) == (billed["read"], billed["output"])


def test_a_budget_stops_a_tool_loop_within_one_request(rig, options):
    async def scenario():
        budget = Budget(dollars=0.15)
        meter = Meter("claude", resumed=False, on_usage=budget.add)
        async with ClaudeSDKClient(options(include_partial_messages=True)) as client:
            await client.query(rig.prompt("loop"))
            async for message in client.receive_response():
                if not meter.feed(message) and budget.is_used_up(meter.pending()):
                    await client.interrupt()

    run(scenario())
    assert rig.overshoot(0.15, PRICES["claude-sonnet-4-6"]) in (0, 1)


def test_the_log_gives_the_streams_figures_and_the_baseline_after_a_kill(rig, options):
    def ask(script, meter, session=None):
        process = options(resume=session)
        return run(only_record(meter, query(prompt=rig.prompt(script), options=process)))

    home = rig.scratch / ".claude"
    streamed = ask("subagent", Meter("claude", resumed=False))
    [logged] = logs.read(home)
    rig.assert_exact(logged)
    assert (logged.tokens, logged.cost, logged.session_id) == (streamed.tokens, streamed.cost, streamed.session_id)

    session = streamed.session_id
    rig.kill_when_it_hangs([BUNDLED, "-p", rig.prompt("hangs"), "--resume", session], signal.SIGKILL)
    # The subagent runs on the main model, so nothing in the stream could prove the baseline.
    rig.assert_exact(ask("twin", Meter("claude", state=logs.state(home, session)), session))
    assert {request["model"] for request in rig.requests(-1)} == {"claude-sonnet-4-6"}


@pytest.fixture
def database(rig, options):
    with closing(sqlite3.connect(rig.scratch / "billing.db")) as database:
        database.executescript(billing_service.SCHEMA)
        database.executescript("INSERT INTO tenants VALUES ('rich', 100), ('poor', 0.1)")
        yield database


def charges(database, tenant):
    rows = database.execute("SELECT dollars, record FROM charges WHERE tenant = ? ORDER BY rowid", [tenant])
    return [(dollars, InvocationUsage.model_validate_json(record)) for dollars, record in rows]


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGTERM], ids=lambda kill: kill.name)
def test_the_service_never_charges_a_killed_workers_spend_to_the_next_prompt(rig, options, database, kill):
    process = options()
    session = run(billing_service.run_prompt(database, "rich", rig.prompt("tools"), process))
    worker = [
        sys.executable,
        billing_service.__file__,
        rig.scratch / "billing.db",
        "rich",
        rig.prompt("hangs"),
        session,
    ]
    rig.kill_when_it_hangs(worker, kill)
    for script in ("plain", "subagent"):
        run(billing_service.run_prompt(database, "rich", rig.prompt(script), options(resume=session)))

    (first, _), (after_the_kill, record), (last, with_subagent) = charges(database, "rich")
    assert (first, last, with_subagent.cost_caveat) == (rig.cost(0), rig.cost(3), None)
    # SIGKILL loses that process's totals. SIGTERM saves them, which refutes the baseline and leaves an estimate.
    assert (after_the_kill, counts(record)) == (rig.cost(2), rig.billed(2))
    assert record.cost_caveat == (None if kill == signal.SIGKILL else "baseline_unknown")


def test_the_service_charges_a_stream_once_and_stops_at_a_tenants_budget(rig, options, database):
    async def deliver_again():
        for line in (rig.scratch / "stream.jsonl").read_text().splitlines():
            yield line

    process = options()
    session = run(billing_service.run_prompt(database, "poor", rig.prompt("plain"), process))
    first = charges(database, "poor")
    run(billing_service.account(database, "poor", None, deliver_again(), stop=pytest.fail))
    assert charges(database, "poor") == first != []

    run(billing_service.run_prompt(database, "poor", rig.prompt("loop"), options(resume=session)))
    assert rig.overshoot(round(0.1 - rig.cost(0), 4), PRICES["claude-sonnet-4-6"]) in (0, 1)
    with pytest.raises(billing_service.OverBudget):
        run(billing_service.run_prompt(database, "poor", "never sent", options(resume=session)))
    assert charges(database, "rich") == []


def test_the_readmes_loop(rig, options, capsys):
    readme, names = (Path(__file__).parents[2] / "README.md").read_text(), {}
    exec(readme.partition("```py\n")[2].partition("```")[0], names)
    rig.process()
    run(names["ask"](rig.prompt("plain")))
    assert capsys.readouterr().out.startswith(f"{rig.cost()} None input={rig.billed()['input']} ")
