"""Meter any ACP agent through `agent-client-protocol`: `python acp_client.py PROMPT opencode acp`."""

import asyncio
import os
import sys
from pathlib import Path
from typing import Any, cast

import acp
from acp.schema import DeniedOutcome, RequestPermissionResponse, TextContentBlock

from turnmeter import InvocationUsage, Meter


class Client:
    async def session_update(self, session_id: str, update: object, **kwargs: Any) -> None:
        """Show the agent's progress here. The meter needs nothing from it."""

    async def request_permission(self, **kwargs: Any) -> RequestPermissionResponse:
        return RequestPermissionResponse(outcome=DeniedOutcome(outcome="cancelled"))


async def main(prompt: str, command: list[str]) -> list[InvocationUsage]:
    records: list[InvocationUsage] = []
    client = cast(acp.Client, Client())  # it offers no files and no terminal
    meter = Meter("acp", on_usage=records.append)
    async with acp.spawn_agent_process(client, *command, env=os.environ, observers=[meter.feed]) as (agent, _):
        await agent.initialize(protocol_version=1)
        session = await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[])
        await agent.prompt(session_id=session.session_id, prompt=[TextContentBlock(type="text", text=prompt)])
    meter.close()
    return records


if __name__ == "__main__":
    for record in asyncio.run(main(sys.argv[1], sys.argv[2:])):
        print(record.model_dump_json())
