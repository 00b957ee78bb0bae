import asyncio
import signal

import claude_agent_sdk
import claude_runtime
from claude_agent_sdk import ClaudeSDKClient, query

from turnmeter import Meter, MeterState, logs
from turnmeter.budget import Budget

from .rig import PRICES, bundled_claude, counts, lines_of, run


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
    rig.kill_when_it_hangs([bundled_claude(), "-p", rig.prompt("hangs"), "--resume", session], signal.SIGKILL)
    # The subagent runs on the main model, so nothing in the stream could prove the baseline.
    rig.assert_exact(ask("twin", Meter("claude", state=logs.state(home, session)), session))
    assert {request["model"] for request in rig.requests(-1)} == {"claude-sonnet-4-6"}


def test_the_readmes_loop(rig, options, capsys):
    rig.process()
    run(lines_of("README.md").ask(rig.prompt("plain")))
    assert capsys.readouterr().out.startswith(f"{rig.cost()} None input={rig.billed()['input']} ")
