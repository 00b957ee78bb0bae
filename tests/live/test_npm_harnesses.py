"""OpenCode, Copilot, Pi, Gemini CLI and Qwen Code, from `npm install --prefix tests/live`."""

import asyncio
import json
import os
import socket
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from copilot import CopilotClient, RuntimeConnection
from copilot.session import PermissionHandler

from turnmeter import Meter

from .rig import MACHINE, MODULES, OPENCODE

QUIET = {"privacy": {"usageStatisticsEnabled": False}, "general": {"enableAutoUpdate": False}}


@pytest.fixture(autouse=True)
def prepared(rig):
    rig.process()
    os.environ["PATH"] = f"{MODULES / f'node-linux-{MACHINE}' / 'bin'}:{os.defpath}"


def write(path, settings):
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(settings))


def only_record(meter, *argv):
    [record] = meter.read(subprocess.check_output(argv, stdin=subprocess.DEVNULL, timeout=180))
    return record


def test_opencode_run(rig):
    rig.configure_opencode()
    record = only_record(Meter("opencode"), OPENCODE, "run", "--format", "json", rig.prompt("tools"))
    rig.assert_exact(record)
    assert record.requests == 3


def test_opencode_server(rig):
    def post(path, body):
        request = Request(url + path, json.dumps(body).encode(), {"content-type": "application/json"})
        with urlopen(request, timeout=120) as response:
            return json.load(response)

    rig.configure_opencode()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen([OPENCODE, "serve", "--port", str(port)], stdout=subprocess.PIPE) as server:
        try:
            next(line for line in server.stdout if b"listening" in line)
            with urlopen(f"{url}/event", timeout=120) as events:
                records, session = Meter("opencode").read(events), post("/session", {"title": "Test"})["id"]
                for script in ("tools", "plain"):
                    post(f"/session/{session}/message", {"parts": [{"type": "text", "text": rig.prompt(script)}]})
                    record = next(records)
                    rig.assert_exact(record)
                    assert (record.session_id, record.models[0].model) == (session, "mock")
        finally:
            server.kill()


def test_copilot_through_its_sdk(rig):
    async def scenario():
        binary = MODULES / "@github" / f"copilot-linux-{MACHINE}" / "copilot"
        offline = {"COPILOT_OFFLINE": "true", "COPILOT_PROVIDER_BASE_URL": f"{rig.api.url}/v1", "COPILOT_MODEL": model}
        client = CopilotClient(
            connection=RuntimeConnection.for_stdio(path=str(binary)),
            env={**os.environ, **offline},
            working_directory=str(Path.cwd()),
            use_logged_in_user=False,
        )
        await client.start()
        try:
            provider = {"type": "anthropic", "base_url": rig.api.url, "api_key": "dummy"}
            session = await client.create_session(
                on_permission_request=PermissionHandler.approve_all, model=model, provider=provider
            )
            records = asyncio.Queue()
            meter = Meter("copilot", on_usage=records.put_nowait)
            session.on(lambda event: meter.feed(event, session_id=session.session_id))
            for script, outcome in (("tools", "completed"), ("fails", "failed")):
                await session.send(rig.prompt(script))
                record = await records.get()
                rig.assert_exact(record, outcome)
                assert (record.session_id, record.models[0].model) == (session.session_id, model)
        finally:
            await client.stop()

    model = "claude-sonnet-4.6"
    asyncio.run(asyncio.wait_for(scenario(), 180))


def test_pi(rig):
    write(
        rig.scratch / ".pi/agent/models.json", {"providers": {"anthropic": {"baseUrl": rig.api.url, "apiKey": "dummy"}}}
    )
    os.environ["PI_OFFLINE"] = "1"
    argv = MODULES / ".bin" / "pi", "--mode", "json", "--model", "anthropic/claude-sonnet-4-6", rig.prompt("tools")
    rig.assert_exact(only_record(Meter("pi"), *argv))


@pytest.mark.parametrize("format", ["stream-json", "json"])
def test_gemini_cli(rig, format):
    write(rig.scratch / ".gemini/settings.json", {"security": {"auth": {"selectedType": "gemini-api-key"}}, **QUIET})
    os.environ.update(GEMINI_API_KEY="dummy", GOOGLE_GEMINI_BASE_URL=rig.api.url, GEMINI_CLI_TRUST_WORKSPACE="true")
    argv = (
        MODULES / ".bin" / "gemini",
        "--model",
        "gemini-2.5-pro",
        "--output-format",
        format,
        "-p",
        rig.prompt("tools"),
    )
    record = only_record(Meter("gemini-cli"), *argv)
    rig.assert_exact(record)
    assert record.tokens.reasoning == 3 * 50


def test_qwen_code_across_a_resume(rig):
    memory = {"memory": {"enableManagedAutoMemory": False}}  # its requests hold no prompt's tag
    write(rig.scratch / ".qwen/settings.json", {"security": {"auth": {"selectedType": "openai"}}, **QUIET, **memory})
    os.environ.update(OPENAI_API_KEY="dummy", OPENAI_BASE_URL=f"{rig.api.url}/v1", OPENAI_MODEL="some-model")
    argv = MODULES / ".bin" / "qwen", "--output-format", "stream-json"
    meter = Meter("qwen", resumed=False)
    first = only_record(meter, *argv, "-p", rig.prompt("tools"))
    rig.assert_exact(first)
    resumed = Meter("qwen", state=meter.state())
    rig.assert_exact(only_record(resumed, *argv, "--resume", first.session_id, "-p", rig.prompt("plain")))
