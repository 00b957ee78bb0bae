"""Bills tenants for Claude Code and caps their spend. Run it once for each prompt, as often at once as you like.

Needs `claude-agent-sdk` and the `ledger` extra: `python billing_service.py DATABASE_URL TENANT PROMPT [SESSION]`.
"""

import asyncio
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookJSONOutput, HookMatcher

from turnmeter import InvocationUsage
from turnmeter.ledger import Ledger, LimitReached

RESERVE = 0.05  # about what a short prompt costs


async def run_prompt(ledger: Ledger, tenant: str, prompt: str, options: ClaudeAgentOptions) -> list[InvocationUsage]:
    logs = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    with ledger.track("claude", tenant=tenant, session_id=options.resume, reserve=RESERVE, logs=logs) as run:

        async def may_go_on(*_: object) -> HookJSONOutput:
            """The next request waits for this answer, whereas an interrupt can come too late for it."""
            return {"continue_": run.remaining != 0}

        options = replace(
            options,
            max_budget_usd=run.remaining,  # it stops a harness whose worker was killed
            hooks={"PostToolUse": [HookMatcher(hooks=[may_go_on])]},
            include_partial_messages=True,  # each response is counted as it ends, and not only when the turn does
            wait_for_background_agents=True,  # their spend comes after the prompt's result
        )
        async with ClaudeSDKClient(options) as client:
            await client.query(prompt)
            is_interrupted = False
            async for message in client.receive_response():
                run.feed(message)
                if not is_interrupted and run.is_over:
                    is_interrupted = True
                    await client.interrupt()
    return run.records


async def main(url: str, tenant: str, prompt: str, session: str | None = None) -> None:
    work = asyncio.create_task(run_prompt(Ledger(url), tenant, prompt, ClaudeAgentOptions(resume=session)))
    # A cancelled task leaves both blocks, which ends the harness and then stores what it spent.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, work.cancel)
    for record in await work:
        print(record.model_dump_json())


if __name__ == "__main__":
    try:
        asyncio.run(main(*sys.argv[1:]))
    except LimitReached as error:
        sys.exit(str(error))
    except asyncio.CancelledError:
        sys.exit("stopped")
