"""Each stretch of a session's running totals is charged once, however its streams are given to the ledger."""

import json
import re
from itertools import permutations
from types import SimpleNamespace

import pytest
from corpus import PAIRS, RECORDINGS
from spending import HAIKU, charged, deliver, exec_run, feed, prompt

from turnmeter import logs

MILLION = 1_000_000


def execute(ledger, millions, session="t", **terms):
    return deliver(ledger, exec_run(millions * MILLION, session), "codex", model=HAIKU, **terms)


def figures(ledger, tenant="acme"):
    return sorted((record.tokens.input // MILLION, record.tokens_caveat) for record in ledger.records(tenant))


@pytest.mark.parametrize("session_id", [None, "t"])
def test_turns_are_charged_their_steps_in_any_order_and_however_often_they_come(ledger, session_id):
    for order in permutations([1, 3, 7]):
        for total in order * 2:
            execute(ledger, total, tenant=str(order), session_id=None if total == 1 else session_id)
        assert figures(ledger, str(order)) == [(1, None), (2, None), (4, None)]


def test_a_warm_process_may_have_a_run_for_each_prompt(ledger):
    for before, dollars in [(0, 0.1), (0.1, 0.2), (0.3, 0.4)]:
        [record] = deliver(ledger, prompt(dollars, session="s", before=before))
        assert (record.cost, record.cost_caveat, record.requests) == (dollars, None, 1)


def test_feed_returns_the_step_and_not_the_total(ledger):
    execute(ledger, 1)
    with ledger.track("codex", tenant="acme") as run:
        *_, record = map(run.feed, exec_run(3 * MILLION))
    assert (record.tokens.input, record.key) == (2 * MILLION, None)


def test_a_failed_start_does_not_make_the_next_prompt_free(ledger):
    execute(ledger, 1)
    deliver(ledger, [], "codex", session_id="t")
    execute(ledger, 6, session_id="t")
    assert figures(ledger) == [(1, None), (5, "shared")]


def test_the_next_run_may_begin_before_the_last_has_left(ledger):
    with ledger.track("codex", tenant="acme", model=HAIKU) as first:
        feed(first, exec_run(MILLION))
        execute(ledger, 4, session_id="t")
    assert figures(ledger) == [(1, None), (3, None)]


def test_a_fork_does_not_pay_for_its_source(ledger):
    execute(ledger, 2)
    execute(ledger, 3, "fork", session_id="t")
    assert figures(ledger) == [(1, "approximate"), (2, None)]
    deliver(ledger, prompt(2, session="s"), tenant="proven")
    deliver(ledger, prompt(1, session="fork", before=2), tenant="proven")
    assert figures(ledger, "proven") == [(1, None), (2, None)]


def test_totals_that_went_back_to_zero_do_not_cut_the_prompts_before_that(ledger):
    overflow = {"type": "turn.failed", "error": {"message": "Codex ran out of room in the model's context window"}}
    execute(ledger, 5)
    deliver(ledger, [*exec_run(0)[:2], overflow], "codex")
    for total in (2, 9):
        execute(ledger, total)
    execute(ledger, 5)
    assert charged(ledger) == 14


def test_a_record_that_is_given_back_to_add_does_not_pin_an_outdated_step(ledger):
    execute(ledger, 1)
    [too_large] = execute(ledger, 7)
    execute(ledger, 3)
    ledger.add(too_large, tenant="acme")
    assert figures(ledger) == [(1, None), (2, None), (4, None)]


def test_a_total_of_cost_alone_is_cut_too(ledger):
    for total in (0.1, 0.7, 0.3):
        deliver(ledger, [{"type": "result", "session_id": "s", "uuid": str(total), "total_cost_usd": total}])
    assert sorted((record.cost, record.cost_caveat) for record in ledger.records("acme")) == [
        (0.1, None),
        (0.2, None),
        (0.4, None),
    ]


def test_lost_input_leaves_a_sign(ledger):
    deliver(ledger, prompt(0.1))
    deliver(ledger, [json.dumps(prompt(5)[-1])[:-20]])
    assert [record.tokens_caveat for record in ledger.records("acme")] == [None, "partial"]


@pytest.mark.parametrize("id", ["\0", "\ud800", "é" * 5000, "".join(map(str, range(3000)))], ids=len)
def test_no_id_makes_a_run_unwritable(ledger, id):
    messages = json.loads(json.dumps(prompt(0.1)).replace(HAIKU, json.dumps(id)[1:-1]))
    for _ in range(2):
        deliver(
            ledger, [message | {"session_id": id, "uuid": id + message["uuid"]} for message in messages], session_id=id
        )
    assert (charged(ledger), len(ledger.entries("acme"))) == (0.1, 1)


@pytest.mark.parametrize("order", [1, -1], ids=["its own first", "the other's first"])
def test_a_run_flags_the_prompts_of_a_session_that_is_not_its_own(ledger, caplog, order):
    own, other = prompt(0.1, session="mine"), prompt(0.2, session="theirs")
    records = deliver(ledger, [message for each in [own, other][::order] for message in each], session_id="mine")
    assert {record.session_id: record.cost_caveat for record in records} == {"mine": None, "theirs": "shared"}
    assert ["share a server" in message for message in caplog.messages] == [True]


@pytest.mark.parametrize("name", [name for name in RECORDINGS if re.match("(claude|qwen)/clear|codex/app-fork$", name)])
def test_a_session_that_the_stream_made_from_its_own_is_no_others(ledger, caplog, name):
    recording = RECORDINGS[name]
    first = recording.records()[0].session_id
    deliver(ledger, recording.lines(), recording.harness, session_id=first)
    assert not any("share a server" in message for message in caplog.messages)


@pytest.mark.parametrize("name", [name for name, pair in PAIRS.items() if len(pair.streams) == 1])
def test_a_log_takes_nothing_from_what_the_stream_was_charged(ledger, name):
    pair = PAIRS[name]
    plain = deliver(ledger, pair.lines(), pair.harness, tenant="plain")
    settled = deliver(ledger, pair.lines(), pair.harness, tenant="settled", logs=pair.folder / "home")
    assert len(settled) == len(plain)
    assert charged(ledger, "settled") >= charged(ledger, "plain")
    for before, after in zip(plain, settled, strict=True):
        if before.outcome == "cancelled" and before.tokens_caveat:
            assert after.tokens_caveat


def test_a_log_that_is_added_after_its_streams_is_not_charged_again(ledger):
    [pair] = [pair for name, pair in PAIRS.items() if name.startswith("claude/worker")]
    for stream in pair.streams:
        deliver(ledger, pair.lines(stream["file"]))
    for record in logs.read(pair.folder / "home"):
        ledger.add(record, tenant="acme")
    assert charged(ledger) == pytest.approx(sum(invocation["cost"] for invocation in pair.invocations))


@pytest.mark.parametrize("name", ["codex/app-fork-v0.104.0", "qwen/defaults"])
def test_a_second_delivery_changes_no_figure_even_after_a_cut_at_the_first_line(ledger, name):
    recording = RECORDINGS[name]
    once = deliver(ledger, recording.lines(), recording.harness, tenant="once")
    for lines in (recording.lines()[:2], recording.lines(), recording.lines()):
        again = deliver(ledger, lines, recording.harness)
    assert again == once


def test_a_fork_whose_stream_comes_before_its_sources_is_cut_when_that_comes(ledger):
    execute(ledger, 3, "fork", session_id="t")
    execute(ledger, 2)
    assert figures(ledger) == [(1, "approximate"), (2, None)]


def test_a_fork_of_a_source_with_no_totals_is_not_charged_from_zero_after_a_run_that_names_no_session(ledger):
    execute(ledger, 5, "fork", session_id="t")
    deliver(ledger, exec_run(0, "fork")[:-1], "codex", model=HAIKU)
    assert {record.tokens_caveat for record in ledger.records("acme")} == {"baseline_unknown", "partial"}
    assert charged(ledger) == 0


def test_turn_results_of_a_thread_that_is_said_to_be_new_are_exact(ledger):
    def turn_result(total):
        pair = {name: {"inputTokens": n * MILLION, "outputTokens": 0} for name, n in (("total", total), ("last", 1))}
        return SimpleNamespace(id=f"turn {total}", status="completed", items=[{"type": "commandExecution"}], usage=pair)

    for total in (3, 7):
        with ledger.track("codex", tenant="acme", session_id="t") as run:
            if total == 3:
                run.start("t", resumed=False)
            run.feed(turn_result(total), session_id="t")
    assert figures(ledger) == [(3, None), (4, None)]
