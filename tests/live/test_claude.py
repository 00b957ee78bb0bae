import asyncio
import os
from pathlib import Path

import claude_agent_sdk
import claude_runtime
import pytest
from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, query

from turnmeter import Meter, MeterState

from .rig import counts

BUNDLED = Path(claude_agent_sdk.__file__).parent / "_bundled" / "claude"


@pytest.fixture
def options(rig):
    os.environ.update(
        ANTHROPIC_BASE_URL=rig.api.url,
        ANTHROPIC_API_KEY="dummy",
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
