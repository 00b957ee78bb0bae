"""OpenCode, from `npm install --prefix tests/live`."""

import asyncio
import json
import os
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import acp_client
import pytest
from corpus import flat

from turnmeter import Meter

from .rig import OPENCODE, counts

COMMAND = [OPENCODE, "acp"]


@pytest.fixture(autouse=True)
def configured(rig):
    rig.configure_opencode()


@asynccontextmanager
async def connect(rig, client, meter, *, resumed=False):
    with rig.process(resumed=resumed).open("w") as copy:
        observers = [meter.feed, lambda event: print(json.dumps(event.message), file=copy)]
        async with acp.spawn_agent_process(client, *COMMAND, env=os.environ, observers=observers) as (agent, _):
            yield agent, await agent.initialize(protocol_version=1)


def test_observers_and_objects_across_a_failure_and_a_reload(rig):
    records, from_objects = [], []
    by_objects = Meter("acp", on_usage=from_objects.append)

    class Client(acp_client.Client):
        async def session_update(self, session_id, update, **kwargs):
            by_objects.feed(update, session_id=session_id)

    async def scenario():
        async def ask(script, **expect):
            prompt = [acp.schema.TextContentBlock(type="text", text=rig.prompt(script, **expect))]
            response = await agent.prompt(session_id=session, prompt=prompt)
            await asyncio.sleep(0.2)  # the SDK hands updates to the client in tasks of their own
            by_objects.feed(response, session_id=session)
            return records[-1]

        meter = Meter("acp", on_usage=records.append)
        async with connect(rig, Client(), meter) as (agent, hello):
            session = (await agent.new_session(cwd=str(Path.cwd()), mcp_servers=[])).session_id
            by_objects.feed(hello)
            by_objects.start(session, resumed=False)
            rig.assert_exact(await ask("plain"))
            rig.assert_exact(await ask("plain"))
            loop = await ask("tools", tokens="flagged")  # OpenCode reports only the last request's tokens
            assert (loop.tokens_caveat, loop.cost, loop.cost_caveat) == ("partial", rig.cost(), None)
            assert counts(loop).items() <= flat(rig.requests(-1)[-1]).items()
            assert from_objects == records

            with pytest.raises(acp.RequestError):
                await ask("fails", tokens="flagged")
            assert (records[-1].outcome, records[-1].tokens_caveat, records[-1].cost) == (
                "failed",
                "partial",
                rig.cost(),
            )

        meter = Meter("acp", state=meter.state(), on_usage=records.append)
        async with connect(rig, acp_client.Client(), meter, resumed=True) as (agent, hello):
            await agent.load_session(cwd=str(Path.cwd()), session_id=session, mcp_servers=[])
            rig.assert_exact(await ask("plain"))
        return hello.agent_info.version

    rig.save(
        "acp/live-opencode",
        version=asyncio.run(asyncio.wait_for(scenario(), 180)),
        format="acp-v1",
        ends_invocation=lambda message: "error" in message or "stopReason" in (message.get("result") or {}),
    )


def test_the_example(rig):
    rig.process()
    [record] = asyncio.run(asyncio.wait_for(acp_client.main(rig.prompt("plain"), COMMAND), 120))
    rig.assert_exact(record)
