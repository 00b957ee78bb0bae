import json
import os
import subprocess
import sys
from importlib.metadata import version

import codex_threads
import pytest
from codex_cli_bin import bundled_codex_path
from codex_threads import run, stream
from openai_codex import Codex, CodexConfig

from turnmeter import InvocationUsage, Meter

from .rig import counts

CONFIG = """
model = "gpt-5.5"
model_provider = "mock"
check_for_update_on_startup = false
analytics.enabled = false
features = {{ plugins = false, apps = false, shell_snapshot = false }}
model_providers.mock = {{ name = "mock", base_url = "{url}/v1", env_key = "MOCK_KEY", wire_api = "responses" }}
"""


@pytest.fixture(autouse=True)
def configured(rig):
    (rig.scratch / ".codex").mkdir()
    (rig.scratch / ".codex" / "config.toml").write_text(CONFIG.format(url=rig.api.url))
    os.environ["MOCK_KEY"] = "dummy"


def client(rig, resumed=False):
    return Codex(CodexConfig(launch_args_override=(rig.teed(bundled_codex_path(), resumed=resumed), "app-server")))


def test_run_stream_failures_and_resume(rig):
    def prompt(script):
        return rig.prompt(script, cost="absent")

    meter = Meter("codex")
    with client(rig) as codex:
        one, two = codex.thread_start(), codex.thread_start()
        for thread in (one, two):
            meter.start(thread.id, resumed=False)
        for route, thread in ((run, one), (stream, two), (stream, one), (run, two)):
            rig.assert_exact(route(meter, thread, prompt("tools")))
        rig.assert_exact(stream(meter, one, prompt("fails")), "failed")

        raised = run(meter, two, prompt("fails"))
        assert (raised.outcome, raised.tokens, raised.tokens_caveat) == ("failed", None, "partial")
        leaked = run(meter, two, prompt("tools"))
        assert leaked.tokens_caveat == "shared"
        assert counts(leaked) == {name: count + rig.billed(-2)[name] for name, count in rig.billed().items()}

    meter = Meter("codex", state=meter.state())
    with client(rig, resumed=True) as codex:
        rig.assert_exact(run(meter, codex.thread_resume(one.id), prompt("tools")))
        rig.assert_exact(stream(meter, codex.thread_resume(two.id), prompt("tools")))
    rig.save(
        "codex/live-app",
        version=version("openai-codex-cli-bin"),
        format="app-server",
        ends_invocation=lambda message: message.get("method") == "turn/completed",
    )


def test_exec_resume_piped_through_the_command(rig):
    def execute(*resume):
        launcher = rig.teed(bundled_codex_path(), resumed=bool(resume))
        argv = [launcher, "exec", "--json", "--skip-git-repo-check", *resume, rig.prompt("tools", cost="absent")]
        meter = [sys.executable, "-m", "turnmeter", "--json", "--state", "state.json", *([] if resume else ["--fresh"])]
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as codex:
            record = InvocationUsage.model_validate_json(
                subprocess.check_output(meter, stdin=codex.stdout, timeout=120)
            )
        rig.assert_exact(record)
        return record.session_id

    execute("resume", execute("resume", execute()))
    rig.save(
        "codex/live-exec",
        version=version("openai-codex-cli-bin"),
        format="exec-json",
        ends_invocation=lambda message: message["type"] == "turn.completed",
    )


def test_the_example(rig, capsys):
    rig.process()
    codex_threads.main([rig.prompt("tools")])
    rig.assert_exact(InvocationUsage.model_validate(json.loads(capsys.readouterr().out)))
