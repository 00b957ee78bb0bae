import math

import pytest
from corpus import RECORDINGS, four
from helpers import tokens

from turnmeter import InvocationUsage, Meter
from turnmeter.budget import Budget
from turnmeter.prices import Prices

PRICES = Prices({"m": {"input": 1_000_000, "output": 0, "cache_write_1h": 2_000_000}}, default_model="m")


def record(input=None, **fields):
    return InvocationUsage(**{"harness": "h", "tokens": None if input is None else tokens(input, 0), **fields})


def spent(*finished, pending=(), **options):
    budget = Budget(**{"dollars": 10, "prices": PRICES, **options})
    for each in finished:
        budget.add(each)
    return budget.spent(pending)


def test_finished_and_pending_records_add_up_to_the_limit():
    budget = Budget(dollars=10, prices=PRICES)
    budget.add(record(1, cost=4.0))
    assert (budget.is_used_up([record(5)]), budget.is_used_up([record(5), record(1)])) == (False, True)
    assert budget.spent() == 4


def test_the_higher_figure_counts():
    assert spent(record(tokens=tokens(0, 0, 0, 3))) == 6
    assert spent(record(1, cost=3.0, cost_caveat="partial")) == 3


@pytest.mark.parametrize(
    "unbounded",
    [
        record(),
        record(tokens_caveat="baseline_unknown"),
        record(cost=0.0, cost_caveat="partial"),
        record(5, models=[{"model": "no-such-model", "tokens": tokens(5, 0)}], cost=0.0, cost_caveat="partial"),
    ],
)
def test_spend_with_no_figure_or_no_price_never_passes_as_nothing(unbounded):
    assert (spent(unbounded), spent(unbounded, allowance=2)) == (math.inf, 2)
    assert spent(pending=[unbounded]) == (math.inf if unbounded.tokens else 0)


def test_a_lower_bound_gets_the_allowance_on_top():
    partial = record(3, tokens_caveat="partial")
    assert (spent(partial), spent(partial, allowance=2), spent(pending=[partial], allowance=2)) == (3, 5, 3)
    assert spent(record(3, tokens_caveat="partial", cost=1.0), allowance=2) == 1
    assert spent(record(0, cost=0.0)) == 0


@pytest.mark.parametrize("name", ["claude/plain", "codex/app-two-threads", "pi/rpc-turns", "qwen/tool-loop"])
def test_a_budget_in_tokens_ends_at_the_bill(name):
    budget = Budget(tokens=10_000)
    meter = Meter(RECORDINGS[name].harness, resumed=False, on_usage=budget.add)
    for line in RECORDINGS[name].lines():
        meter.feed(line)
    assert budget.spent() == sum(sum(four(invocation["billed"])) for invocation in RECORDINGS[name].invocations)


@pytest.mark.parametrize(
    "options", [{}, {"dollars": 1, "tokens": 1}, {"dollars": math.nan}, {"tokens": "1"}, {"tokens": 1, "allowance": 0}]
)
def test_a_limit_that_makes_no_sense(options):
    with pytest.raises((TypeError, ValueError), match=r"must be|either"):
        Budget(**options)


def test_ten_dimes_use_up_a_dollar():
    budget, dime = Budget(dollars=1), InvocationUsage(harness="x", cost=0.1)
    assert budget.is_used_up([dime] * 10)
    for _ in range(10):
        budget.add(dime)
    assert budget.is_used_up()


def test_a_record_with_a_known_key_counts_once():
    cut, whole = record(key="k", outcome="unfinished", tokens_caveat="partial"), record(3, key="k")
    assert [spent(*order) for order in ((cut, whole), (whole, cut), (whole, whole))] == [3, 3, 3]
    assert spent(whole, pending=[record(2, key="k", outcome="unfinished", tokens_caveat="partial")]) == 3
    assert spent(record(3), record(3)) == 6


def test_a_lower_bound_stands_against_a_smaller_figure_with_its_key():
    at_least, smaller = record(5, key="k", tokens_caveat="partial"), record(3, key="k")
    assert [spent(at_least, smaller), spent(smaller, at_least)] == [5, 5]


def test_an_unpriced_model_leaves_the_priced_one_counted():
    mixed = record(8, models=[{"model": model, "tokens": tokens(4, 0)} for model in ("m", "no-such-model")])
    assert (spent(mixed), spent(mixed, allowance=1)) == (math.inf, 5)


def test_a_wrong_argument_is_told_what_to_pass():
    with pytest.raises(TypeError, match=r"pass meter\.pending\(\)"):
        Budget(tokens=1).is_used_up(Meter("claude"))
    with pytest.raises(TypeError, match=r"Prices\(rates\)"):
        Budget(dollars=1, prices={"m": {"input": 1, "output": 1}})
