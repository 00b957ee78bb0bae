import json
import os
import signal
import subprocess
import sys
from importlib.metadata import version

import codex_threads
import pytest
from codex_cli_bin import bundled_codex_path
from codex_threads import run, stream
from openai_codex import Codex, CodexConfig

from turnmeter import InvocationUsage, Meter, logs
from turnmeter.budget import Budget
from turnmeter.ledger import Ledger

from .rig import counts, price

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
        unproven = run(meter, codex.thread_resume(one.id), prompt("tools"))  # its last request is no proof
        assert (counts(unproven), unproven.tokens_caveat) == (rig.billed(), "approximate")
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


def test_a_budget_stops_a_tool_loop_within_one_request(rig):
    budget = Budget(dollars=0.15)
    meter = Meter("codex", model="gpt-5.5", on_usage=budget.add)
    with client(rig) as codex:
        thread = codex.thread_start()
        meter.start(thread.id, resumed=False)
        turn, is_stopping = thread.turn(rig.prompt("loop")), False
        for notification in turn.stream():
            if not (meter.feed(notification) or is_stopping) and budget.is_used_up(meter.pending()):
                turn.interrupt()
                is_stopping = True
    assert rig.overshoot(0.15, rates=(5, 30, 0.5, 5)) in (0, 1)


def test_the_log_gives_the_streams_figures_and_the_baseline_after_a_kill(rig):
    def command(script, *resume):
        return [bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", *resume, rig.prompt(script)]

    def metered(argv, **start):
        [record] = Meter("codex", **start).read(subprocess.check_output(argv, stdin=subprocess.DEVNULL, timeout=120))
        return record

    rig.process()
    home = rig.scratch / ".codex"
    streamed = metered(command("tools"), resumed=False)
    [logged] = logs.read(home)
    rig.assert_exact(logged)
    assert (logged.tokens, logged.session_id) == (streamed.tokens, streamed.session_id)

    thread = streamed.session_id
    rig.kill_when_it_hangs(command("hangs", "resume", thread), signal.SIGKILL)
    state = logs.state(home, thread)
    rig.assert_exact(metered(command("tools", "resume", thread), state=state))


def test_a_ledger_charges_the_bill_with_no_session_id_and_after_a_failed_start(rig):
    def execute(*resume, **terms):
        argv = [bundled_codex_path(), "exec", "--json", "--skip-git-repo-check", *resume, rig.prompt("tools")]
        with ledger.track("codex", tenant="acme", model="gpt-5.5", **terms) as prompt:
            for line in subprocess.check_output(argv, stdin=subprocess.DEVNULL, timeout=120).splitlines():
                prompt.feed(line)
        rig.assert_exact(*prompt.records)
        return prompt.records[0].session_id

    rig.process()
    ledger = Ledger(f"sqlite:///{rig.scratch}/usage.db")
    execute()
    thread = execute("resume", "--last")
    with ledger.track("codex", tenant="acme", session_id=thread):
        pass
    execute("resume", thread, session_id=thread, logs=rig.scratch / ".codex")
    execute("resume", "--last")
    [line] = ledger.statement("acme")
    bill = sum(price(entry, (5, 30, 0.5, 5)) for entry in rig.api.log)
    assert (line.charge.low, line.charge.caveat) == (pytest.approx(bill), None)
