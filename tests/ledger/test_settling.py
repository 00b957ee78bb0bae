"""What `logs=` adds where a stream cannot tell. All counts are Haiku's input, in dollars."""

from datetime import UTC, datetime

import pytest
from corpus import PAIRS
from log_lines import answered, asked, in_agent, tool_result, write
from spending import HAIKU, charged, deliver, feed, prompt

SUBAGENT = {"type": "system", "subtype": "task_started", "task_id": "k", "session_id": "s1", "is_backgrounded": False}


class Log:
    """The log of Claude Code's session `s1`, written as the time passes."""

    def __init__(self, home):
        self.home, self._files = home, {}

    def add(self, *lines, agent=None):
        path = self.home / "projects/p" / (f"s1/subagents/agent-{agent}.jsonl" if agent else "s1.jsonl")
        now = {"timestamp": datetime.now(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")}
        self._files.setdefault(path, []).extend(line | now for line in (in_agent(agent, lines) if agent else lines))
        write(path, self._files[path])


def answer(dollars, **more):
    line = answered(0, round(dollars * 1e6), 0, **more)
    line["message"]["model"] = HAIKU
    return line


def logged(message, **more):
    return answer(message["message"]["usage"]["input_tokens"] / 1e6, uuid=message["uuid"], **more)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "home").mkdir()
    return Log(tmp_path / "home")


def whole_prompt(ledger, log, dollars, before, **terms):
    messages = prompt(dollars, session="s1", before=before)
    with ledger.track("claude", **{"tenant": "acme", "logs": log.home} | terms) as run:
        log.add(asked(0), logged(messages[1]))
        feed(run, messages)


def test_background_work_that_no_stream_showed_is_charged_once(ledger, log):
    init, request, result = prompt(0.1, session="s1")
    with ledger.track("claude", tenant="acme", logs=log.home, tags={"user": "ann"}) as run:
        log.add(asked(0), logged(request, tool="Agent"), tool_result(0, agentId="k", status="async_launched"))
        feed(run, [init, request, SUBAGENT | {"is_backgrounded": True}, result])
    log.add(asked(0), answer(0.4), agent="k")
    whole_prompt(ledger, log, 0.2, before=0.5)
    whole_prompt(ledger, log, 0.2, before=0.7)
    assert (charged(ledger), charged(ledger, tags={"user": "ann"})) == (0.9, 0.5)


def test_a_prompt_that_one_run_began_and_the_next_ended_is_charged_once(ledger, log):
    init, first, second, result = prompt(0.1, 0.2, session="s1")
    with ledger.track("claude", tenant="acme", logs=log.home) as run:
        log.add(asked(0), logged(first, tool="Bash", stop="tool_use"))
        feed(run, [init, first])
    log.add(tool_result(0), logged(second))
    deliver(ledger, [second, result], logs=log.home)
    assert [record.tokens.input for record in ledger.records("acme")] == [300_000]


def test_a_fork_that_names_no_source_and_cannot_prove_its_step_does_not_pay_for_its_history(ledger, log):
    copied = {"forkedFrom": {"sessionId": "s0"}}
    init, request, result = prompt(0.1, session="s1", before=5.2)
    with ledger.track("claude", tenant="acme", logs=log.home) as run:
        log.add(asked(0, **copied), answer(5, **copied), asked(0), logged(request, tool="Agent"))
        log.add(asked(0), answer(0.2), agent="k")
        log.add(tool_result(0, agentId="k", status="completed"))
        feed(run, [init, request, SUBAGENT, result])
    assert charged(ledger) == 0.3


def test_tenants_that_take_turns_in_a_session_each_pay_for_their_own_prompts(ledger, log):
    for tenant, dollars, before in [("acme", 0.1, 0), ("initech", 0.2, 0.1), ("acme", 0.4, 0.3)]:
        whole_prompt(ledger, log, dollars, before, tenant=tenant)
    assert (charged(ledger), charged(ledger, "initech")) == (0.5, 0.2)


def test_a_log_that_mixes_up_two_prompts_makes_neither_exact_with_the_others_spend(ledger, log):
    slow, (init, request, result) = prompt(0.1, 0.2, session="s1"), prompt(0.4, session="s1", before=0.05)
    terms = {"tenant": "acme", "logs": log.home, "session_id": "s1"}
    with ledger.track("claude", **terms) as first, ledger.track("claude", **terms) as second:
        log.add(asked(0), logged(slow[1]), asked(0), logged(request), logged(slow[2]))
        feed(first, slow)
        feed(second, [init, request, SUBAGENT, result])
    assert [record.tokens.input for record in ledger.records("acme") if not record.tokens_caveat] == [300_000]


def test_a_codex_log_is_read_with_no_warning(ledger, caplog):
    pair = PAIRS["codex/exec-subagent-hidden-v0.177.3"]
    sessions = pair.folder / "home" / "sessions"
    deliver(ledger, [], "codex", session_id=pair.records()[0].session_id, logs=sessions)
    assert caplog.messages == []
