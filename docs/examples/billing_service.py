"""Bills tenants for Claude Code, with a limit for each user. Run any number of prompts and workers at once.

Needs `claude-agent-sdk` and the `ledger` extra: `python billing_service.py DATABASE_URL TENANT USER PROMPT [SESSION]`.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, HookJSONOutput, HookMatcher
from sqlalchemy.exc import SQLAlchemyError

from turnmeter import InvocationUsage
from turnmeter.ledger import Entry, Ledger, LimitReached, Run

RESERVE = 0.05  # about what a short prompt costs
A_USERS_DAY = 5.00


def add_user(ledger: Ledger, tenant: str, user: str) -> None:
    ledger.set_limit(tenant, A_USERS_DAY, per="day", tag=("user", user))


async def run_prompt(
    ledger: Ledger, tenant: str, prompt: str, options: ClaudeAgentOptions, user: str = ""
) -> list[InvocationUsage]:
    """A client's disconnect cancels this. The harness is then interrupted, and still read to its end."""
    stop = asyncio.Event()
    work = asyncio.create_task(_run(ledger, tenant, user, prompt, options, stop))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.shield(work)
        raise


async def _run(
    ledger: Ledger, tenant: str, user: str, prompt: str, options: ClaudeAgentOptions, stop: asyncio.Event
) -> list[InvocationUsage]:
    logs = os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude"
    block = ledger.track(
        "claude", tenant=tenant, tags={"user": user}, session_id=options.resume, reserve=RESERVE, logs=logs
    )
    async with block as run, ClaudeSDKClient(under_the_limit(options, run)) as client:

        async def interrupt_on_stop() -> None:
            await stop.wait()
            await client.interrupt()

        await client.query(prompt)
        interrupter = asyncio.create_task(interrupt_on_stop())
        try:
            async for message in client.receive_response():
                run.feed(message)
                if run.is_over:
                    stop.set()
        finally:
            interrupter.cancel()
    return run.records


def under_the_limit(options: ClaudeAgentOptions, run: Run) -> ClaudeAgentOptions:
    """The caller's options, with their hooks and their own cap kept."""

    async def may_go_on(*_: object) -> HookJSONOutput:
        """The next request waits for this answer, whereas an interrupt can come too late for it."""
        with suppress(SQLAlchemyError):  # the run is then over
            await run.flush()
        return {"continue_": not run.is_over}

    hooks = dict(options.hooks or {})
    hooks["PostToolUse"] = [*hooks.get("PostToolUse", []), HookMatcher(hooks=[may_go_on])]
    caps = [cap for cap in (options.max_budget_usd, run.remaining) if cap is not None]
    return replace(
        options,
        hooks=hooks,
        max_budget_usd=min(caps, default=None),  # it stops a harness whose worker was killed
        include_partial_messages=True,  # each response is counted as it ends, and not only when the turn does
        wait_for_background_agents=True,  # their spend comes after the prompt's result
    )


def export(ledger: Ledger, tenant: str, cursor: int, send: Callable[[Entry], object]) -> int:
    """Send the entries after the cursor, and return the next one. The entry's number is your idempotency key."""
    for entry in ledger.entries(tenant, after=cursor):
        send(entry)
        cursor = entry.number
    return cursor


async def main(url: str, tenant: str, user: str, prompt: str, session: str | None = None) -> None:
    ledger = await asyncio.to_thread(Ledger, url)
    await asyncio.to_thread(add_user, ledger, tenant, user)
    work = asyncio.create_task(run_prompt(ledger, tenant, prompt, ClaudeAgentOptions(resume=session), user))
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
