from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from spending import HAIKU, charged, deliver, die_after, eventually, exec_run, feed, prompt, record_of

from turnmeter import UsageError

ANN, BOB = {"user": "ann"}, {"user": "bob"}
LONG_AGO = datetime(2026, 1, 15, tzinfo=UTC)


def posted(ledger, after=0):
    return [(entry.amount, entry.flagged) for entry in ledger.entries("acme", after=after)]


def test_a_record_is_posted_once_when_it_is_final(ledger):
    *work, result = prompt(0.1, 0.2)
    with ledger.track("claude", tenant="acme", tags=ANN) as run:
        feed(run, work)
        assert ledger.entries("acme") == []
        run.feed(result)
    deliver(ledger, [*work, result])
    [entry] = ledger.entries("acme")
    assert (entry.number, entry.kind, entry.key, entry.model) == (1, "usage", run.records[0].key, HAIKU)
    assert (entry.amount, entry.flagged, entry.tags) == (0.3, 0, ANN)


def test_a_change_posts_the_difference_and_leaves_earlier_entries_alone(ledger):
    ledger.add(record_of(2, key="k", started_at=LONG_AGO, tokens_caveat="shared"), tenant="acme")
    [first] = ledger.entries("acme")
    ledger.add(record_of(1.5, key="k", started_at=LONG_AGO), tenant="acme")
    again, second = ledger.entries("acme")
    assert (again, second.amount, second.flagged, second.used_at) == (first, -0.5, -2, LONG_AGO)
    assert LONG_AGO < first.posted_at <= second.posted_at


def test_spend_that_moves_to_another_day_is_a_minus_and_a_plus(ledger):
    ledger.add(record_of(1, key="k", started_at=LONG_AGO), tenant="acme")
    ledger.add(record_of(2, key="k", started_at=LONG_AGO.replace(month=2)), tenant="acme")
    assert [(entry.used_at.month, entry.amount) for entry in ledger.entries("acme")] == [(1, 1), (1, -1), (2, 2)]


def test_a_record_that_is_cut_again_is_corrected_under_its_own_tags(ledger):
    for total, tags in [(1, ANN), (6, ANN), (3, BOB)]:
        deliver(ledger, exec_run(total * 1_000_000), "codex", model=HAIKU, tags=tags)
    assert [(entry.tags, entry.amount) for entry in ledger.entries("acme")] == [(ANN, 1), (ANN, 5), (BOB, 2), (ANN, -2)]


def test_a_dead_workers_record_is_posted_when_its_lease_lapses(url, ledger):
    messages = prompt(0.1, 0.2)
    die_after(url, prompt(0.4)[:2])
    die_after(url, messages[:2], lease=0.1)
    eventually(lambda: posted(ledger) == [(0.1, 0.1)])
    deliver(ledger, messages)
    assert posted(ledger, after=1) == [(0.2, -0.1)]


def test_a_cursor_exports_every_cent_once_while_others_write(ledger):
    def write(number):
        ledger.add(record_of(0.01 * (number % 4 + 1), key=f"shared {number // 4}"), tenant="acme")
        deliver(ledger, prompt(0.01))

    sent = []
    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(write, number) for number in range(16)]
        for done in writes:
            done.result()
            sent += ledger.entries("acme", after=len(sent))
    assert [entry.number for entry in sent] == [*range(1, len(sent) + 1)]
    assert sum(entry.amount for entry in sent) == pytest.approx(0.32) == charged(ledger)


def test_an_adjustment_is_posted_once_for_its_key_and_is_in_no_statement(ledger):
    ledger.set_limit("acme", 10)
    entry = ledger.adjust("acme", 2, key="fee", note="set-up")
    assert ledger.adjust("acme", 2, key="fee") == entry
    with pytest.raises(UsageError, match="another amount or other tags"):
        ledger.adjust("acme", 3, key="fee")
    ledger.add(record_of(1, key="fee"), tenant="acme")
    ledger.adjust("acme", -0.5, key="refund")
    assert (posted(ledger), entry.note) == ([(2, 0), (1, 0), (-0.5, 0)], "set-up")
    assert (charged(ledger), ledger.balance("acme")[0].remaining) == (1, 7.5)


def test_a_top_up_lifts_no_cap_beside_the_credit(ledger):
    for name, (dollars, per) in {"credit": (0, None), "daily": (5, "day"), "monthly": (20, "month")}.items():
        ledger.set_limit("acme", dollars, per=per, name=name)
    ledger.adjust("acme", -100, key="payment")
    ledger.add(record_of(1), tenant="acme")
    assert [balance.remaining for balance in ledger.balance("acme")] == [99, 4, 19]
