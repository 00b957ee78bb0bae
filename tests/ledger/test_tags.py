"""Tags, the limits on them, and what `balance` and `statement` say."""

import pickle
from datetime import UTC, datetime, timedelta

import pytest
from spending import HAIKU, charged, deliver, feed, prompt, record_of

from turnmeter.ledger import LimitReached
from turnmeter.prices import Prices

ANN, BOB = {"user": "ann"}, {"user": "bob"}


def left(ledger, tags=None):
    return {(balance.tag, balance.name): balance.remaining for balance in ledger.balance("acme", tags=tags)}


def test_a_run_must_fit_under_every_limit_that_applies_and_the_nearest_refuses(ledger):
    ann = ("user", "ann")
    ledger.add(record_of(2), tenant="acme", tags=ANN)
    ledger.add(record_of(4), tenant="acme", tags=BOB)
    ledger.set_limit("acme", 20)
    ledger.set_limit("acme", 10, per="day", name="daily")
    ledger.set_limit("acme", 5, tag=ann)
    assert left(ledger, ANN) == {(None, ""): 14, (None, "daily"): 4, (ann, ""): 3}
    for tags, fits, words in [(ANN, 3, "for user 'ann'"), (BOB, 4, "10 a day named 'daily'")]:
        deliver(ledger, [], tags=tags, reserve=fits)
        with pytest.raises(LimitReached, match=words) as refusal:
            deliver(ledger, [], tags=tags, reserve=30)
        assert pickle.loads(pickle.dumps(refusal.value)).balance.remaining == fits
    ledger.set_limit("acme", None, name="daily")
    assert left(ledger) == {(None, ""): 14}


def test_a_runs_own_limit_caps_it_and_no_other(ledger):
    with ledger.track("claude", tenant="acme", limit=0.2) as run:
        deliver(ledger, prompt(5))
        feed(run, [*prompt(0.05), *prompt(0.1)[:2]])
        assert (run.remaining, run.is_over) == (0.05, False)
        feed(run, prompt(0.05))
        assert run.is_over


def test_a_balance_explains_what_is_left(ledger):
    ledger.set_limit("acme", 100, per="day", tag=("user", "ann"))
    ledger.add(record_of(1), tenant="acme", tags=ANN)
    ledger.add(record_of(1, "no-such-model"), tenant="acme", tags=ANN)
    with ledger.track("claude", tenant="acme", tags=ANN, reserve=2) as run, ledger.track("claude", tenant="acme"):
        feed(run, prompt(0.5)[:2])
        [it] = ledger.balance("acme", tags=ANN)
    assert (it.limit, it.charged, it.unpriced, it.reserved, it.remaining) == (100, 1.5, 10, 1.5, 88.5)
    assert timedelta(0) < it.ends_at - datetime.now(UTC) <= timedelta(days=1)


def test_reading_makes_no_tenant(ledger):
    ledger.set_limit("acme", 1)
    assert [ledger.balance("nobody"), ledger.statement("nobody"), ledger.entries("nobody")] == [[], [], []]
    assert ledger.tenants() == ["acme"]


def test_a_tag_is_only_text(ledger):
    pairs = [(name, "ann") for name in ("a.b", '$"', "é株 '")]
    pairs += [("user", value) for value in ("", "ann", "Ann", "a=b", '","user":"ann', "\\u0000", "🙂" * 200, "null")]
    for dollars, (name, value) in enumerate(pairs, 1):
        ledger.set_limit("acme", 100, tag=(name, value))
        ledger.add(record_of(dollars), tenant="acme", tags={name: value})
    for dollars, (name, value) in enumerate(pairs, 1):
        assert left(ledger, {name: value}) == {((name, value), ""): 100 - dollars}
        assert charged(ledger, tags={name: value}) == ledger.statement("acme", by=name)[value][0].charge.low == dollars


def test_a_record_that_replaces_another_keeps_its_tags_and_may_add_more(ledger):
    [cut] = deliver(ledger, prompt(0.1)[:2], tags=ANN)
    ledger.add(record_of(0.5, key=cut.key), tenant="acme", tags=BOB | {"job": "7"})
    assert (charged(ledger, tags=ANN | {"job": "7"}), charged(ledger, tags=BOB)) == (0.5, 0)


def test_a_statement_by_a_tag_is_the_sum_of_its_records_lines(ledger):
    cache = {"read": 70, "write": 900, "write_ephemeral_1h": 20}
    tokens = {"input": 5, "output": 99, "reasoning": 9, "cache": cache}
    ranged = record_of(0, tokens=tokens, models=[{"model": HAIKU, "tokens": tokens}], tokens_caveat="shared")
    for record, tags in [(ranged, ANN), (record_of(1, cost=1.5), ANN), (record_of(2), {}), (record_of(0), BOB)]:
        ledger.add(record, tenant="acme", tags=tags)
    by_user = ledger.statement("acme", by="user")
    [line], estimate = by_user["ann"], Prices().charge(ranged)
    assert [*by_user] == ["ann", None]
    assert line.tokens == ranged.tokens + record_of(1).tokens
    assert (line.charge.low, line.charge.high) == pytest.approx((1.5 + estimate.low, 1.5 + estimate.high))
    assert (line.charge.flagged, line.charge.caveat, line.charge.reported) == (estimate.low, "shared", False)


def test_a_record_with_fewer_models_leaves_no_line_of_the_one_it_replaces(ledger):
    rows = [{"model": model, "tokens": {"input": 1_000_000, "output": 0}} for model in (HAIKU, "claude-sonnet-4-6")]
    ledger.add(record_of(2, key="k", models=rows, tokens_caveat="shared"), tenant="acme")
    ledger.add(record_of(1, key="k"), tenant="acme")
    assert [(line.model, line.charge.low) for line in ledger.statement("acme")] == [(HAIKU, 1)]


@pytest.mark.parametrize(
    ("tags", "words"),
    [
        ({"user": 7}, "the value of the tag 'user' must be a str"),
        ({7: "x"}, "a tag's name must be a str"),
        ({"a=b": "x"}, "cannot be empty or hold '='"),
        ({"user": "\0"}, "NUL"),
        ({"user": "\ud800"}, "valid Unicode"),
        ({"user": "x" * 201}, "at most 200 characters"),
        ("user", "tags must be a mapping"),
    ],
)
def test_a_bad_tag_is_refused_at_once(ledger, tags, words):
    with pytest.raises((TypeError, ValueError), match=words):
        ledger.track("claude", tenant="acme", tags=tags)
