"""Bills tenants for Claude Code and caps their spend, with a process for each prompt and SQLite.

Needs `claude-agent-sdk` and the `prices` extra: `python billing_service.py DATABASE TENANT PROMPT [SESSION]`.
"""

import asyncio
import sqlite3
import sys
from collections.abc import AsyncIterable, Awaitable, Callable
from dataclasses import replace

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient

from turnmeter import InvocationUsage, Meter, MeterState
from turnmeter.budget import Budget
from turnmeter.prices import Prices

SCHEMA = """
CREATE TABLE IF NOT EXISTS tenants (name TEXT PRIMARY KEY, dollars REAL NOT NULL);
CREATE TABLE IF NOT EXISTS sessions (id TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS charges (
    session TEXT, invocation TEXT, tenant TEXT, dollars REAL, record TEXT NOT NULL, UNIQUE (session, invocation)
);
"""
PRICES = Prices()
ALLOWANCE = 0.25  # what a prompt counts for in a budget if it has no figure


class OverBudget(Exception):
    pass


def load_budget(database: sqlite3.Connection, tenant: str) -> Budget:
    (limit,) = database.execute("SELECT dollars FROM tenants WHERE name = ?", [tenant]).fetchone()
    budget = Budget(dollars=limit, prices=PRICES, allowance=ALLOWANCE)
    for (record,) in database.execute("SELECT record FROM charges WHERE tenant = ?", [tenant]):
        budget.add(InvocationUsage.model_validate_json(record))
    return budget


def load_state(database: sqlite3.Connection, session: str | None) -> MeterState | None:
    row = database.execute("SELECT state FROM sessions WHERE id = ?", [session]).fetchone()
    return MeterState.model_validate_json(row[0]) if row else None


def store(database: sqlite3.Connection, tenant: str, record: InvocationUsage, state: MeterState) -> None:
    """One transaction, so the state never runs ahead of the charges. A record that is here already changes nothing."""
    charge = PRICES.charge(record)
    row = record.session_id, record.invocation_id, tenant, charge.low if charge else None, record.model_dump_json()
    with database:
        if database.execute("INSERT OR IGNORE INTO charges VALUES (?, ?, ?, ?, ?)", row).rowcount:
            database.execute("REPLACE INTO sessions VALUES (?, ?)", [record.session_id, state.model_dump_json()])


async def account(
    database: sqlite3.Connection,
    tenant: str,
    session: str | None,
    messages: AsyncIterable[object],
    stop: Callable[[], Awaitable[None]],
) -> str | None:
    """All of the accounting for one process's messages. Return the session's id."""
    budget = load_budget(database, tenant)
    meter = Meter("claude", resumed=session is not None, state=load_state(database, session))
    try:
        async for message in messages:
            if record := meter.feed(message):
                store(database, tenant, record, meter.state())
                session = record.session_id
            elif budget.is_used_up(meter.pending()):
                await stop()
    finally:
        for record in meter.close():
            store(database, tenant, record, meter.state())
    return session


async def run_prompt(database: sqlite3.Connection, tenant: str, prompt: str, options: ClaudeAgentOptions) -> str | None:
    if load_budget(database, tenant).is_used_up():
        raise OverBudget(tenant)
    # Partial messages give each response's output as it ends, and not only when the turn does.
    async with ClaudeSDKClient(replace(options, include_partial_messages=True)) as client:
        await client.query(prompt)
        session = await account(database, tenant, options.resume, client.receive_response(), client.interrupt)
    return session


if __name__ == "__main__":
    path, tenant, prompt, *session = sys.argv[1:]
    database = sqlite3.connect(path)
    database.executescript(SCHEMA)
    options = ClaudeAgentOptions(resume=session[0] if session else None)
    print(asyncio.run(run_prompt(database, tenant, prompt, options)))
