import pytest
from helpers import tokens
from pydantic import ValidationError

from turnmeter import InvocationUsage, UsageTotal


def record(**fields):
    return InvocationUsage(**{"harness": "h", "tokens": tokens(1, 2), "cost": 0.1, **fields})


def test_absent_fields_are_left_out():
    assert record(session_id="s", cost=None, cost_caveat="invalid").model_dump(mode="json") == {
        "harness": "h",
        "sessionId": "s",
        "outcome": "completed",
        "tokens": {"input": 1, "output": 2},
        "costCaveat": "invalid",
        "unprompted": False,
    }


def test_fields_of_a_later_release_are_ignored_at_every_depth():
    counts = '{"input":1,"output":2,"audio":3,"cache":{"read":4,"write":5,"writeEphemeral24h":5}}'
    stored = f'{{"harness":"h","new":1,"tokens":{counts},"models":[{{"model":"m","new":1,"tokens":{counts}}}]}}'
    read = InvocationUsage.model_validate_json(stored)
    assert read.tokens == read.models[0].tokens == tokens(1, 2, 4, 5)


@pytest.mark.parametrize("cost", [-0.1, float("nan"), float("inf"), True, "0.1"])
def test_a_cost_is_a_finite_amount(cost):
    with pytest.raises(ValidationError):
        record(cost=cost)


def test_totals():
    assert UsageTotal.of([]).model_dump() == {"invocations": 0, "tokensExact": True, "costExact": True}
    three = UsageTotal(invocations=3, tokens=tokens(3, 6), cost=0.3)
    assert UsageTotal.of([record()] * 3) == UsageTotal.of([record()]) + UsageTotal.of([record()] * 2) == three
    assert UsageTotal.of([record(cost=1.25)] * 100) == UsageTotal(invocations=100, tokens=tokens(100, 200), cost=125)
    with pytest.raises(TypeError):
        three + 1


@pytest.mark.parametrize(
    ("fields", "exact"),
    [
        ({"tokens": None}, (False, True)),
        ({"tokens_caveat": "shared"}, (False, True)),
        ({"cost": None}, (True, False)),
        ({"cost_caveat": "partial"}, (True, False)),
    ],
)
def test_one_inexact_record_makes_the_total_inexact_for_good(fields, exact):
    total = UsageTotal() + record(**fields) + record() + UsageTotal()
    assert (total.tokens_exact, total.cost_exact) == exact


def test_a_total_that_overflows_is_an_inexact_lower_bound():
    full = UsageTotal.of([record(tokens=tokens(0, 2**63 - 3)), record()])
    assert (full.tokens.output, full.tokens_exact) == (2**63 - 1, True)
    over = full + record()
    assert (over.tokens, over.tokens_exact, over.invocations) == (full.tokens, False, 3)
