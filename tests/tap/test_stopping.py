"""A limit holds the next request back."""

import asyncio
import contextvars
from contextlib import suppress

import httpx2
import pytest
from exchanges import ask, ask_async, completion, post, seen

from turnmeter import Meter, tap
from turnmeter.budget import Budget


def test_a_budget_stops_a_loop():
    budget = Budget(tokens=25)
    with pytest.raises(tap.Stopped, match="budget of 25") as raised, tap.invocation(budget=budget) as call:
        for _ in range(9):
            ask(9)
    assert (seen(call.record), call.record.outcome, budget.spent()) == ((27, None), "cancelled", 30)
    assert raised.value.__cause__.response.status_code == 402


def test_a_budget_stops_an_async_loop_that_swallows_errors():
    async def prompt():
        async with tap.invocation(budget=budget):
            for _ in range(9):
                with suppress(httpx2.HTTPStatusError):
                    await ask_async(9)

    budget = Budget(tokens=25)
    with pytest.raises(tap.Stopped):
        asyncio.run(prompt())
    assert budget.spent() == 30


def test_an_inner_block_is_bound_by_the_outer_budget():
    budget = Budget(tokens=25)
    with pytest.raises(tap.Stopped), tap.invocation(budget=budget) as outer:
        ask(9)
        with tap.invocation(budget=Budget(tokens=999)) as inner:
            for _ in range(9):
                ask(9)
    assert (seen(outer.record), seen(inner.record), budget.spent()) == ((9, None), (18, None), 30)
    assert outer.record.outcome == inner.record.outcome == "cancelled"


def test_open_blocks_that_share_a_budget_count_against_each_other():
    def other():
        with pytest.raises(tap.Stopped), tap.invocation(budget=budget) as call:
            ask(9)
        return call.record

    budget = Budget(tokens=5)
    with tap.invocation(budget=budget):
        ask(9)
        assert seen(contextvars.Context().run(other)) == (0, None)
    assert budget.spent() == 10


def test_an_open_block_counts_once_however_its_budget_is_shown_it():
    budget = Budget(tokens=99)
    meter = Meter("http", on_usage=budget.add)
    with tap.invocation(meter, budget=budget):
        ask(9)
        assert budget.spent() == budget.spent(meter.pending()) == 10
        ask(9)
    assert budget.spent() == 20


@pytest.mark.parametrize("budget", [Budget(tokens=5), Budget(dollars=1), Budget(dollars=1, allowance=1)])
def test_what_billed_nothing_leaves_the_budget(budget):
    with tap.invocation(budget=budget):
        pass
    with tap.invocation(budget=budget):
        for status in (400, 429, 500, 529):
            post({}, status=status)
    with tap.invocation(budget=budget):
        post({}, status=429)
        contextvars.Context().run(ask, 1)  # This makes the record absent and `partial`.
    assert budget.spent() == 0


@pytest.mark.parametrize(("allowance", "sent"), [(None, 3), (20, 5)])
def test_a_loop_that_reports_no_usage_is_stopped(allowance, sent):
    with pytest.raises(tap.Stopped), tap.invocation(budget=Budget(tokens=100, allowance=allowance)):
        statuses = [post({"choices": []}).status_code for _ in range(9)]
    assert statuses.count(200) == sent


def test_a_model_with_no_price_is_named_as_the_cause():
    with pytest.raises(tap.Stopped, match="no price"), tap.invocation(budget=Budget(dollars=1)):
        post(completion(9) | {"model": "our-own-model"})
        ask(9)


def test_other_traffic_is_not_held_back():
    with tap.invocation(budget=Budget(tokens=1)):
        ask(9)
        assert post({}, path="/tools/search").status_code == 200


def test_work_after_the_block_is_under_its_budget():
    budget = Budget(tokens=15)
    with tap.invocation(budget=budget):
        ask(9)
        later = tap.carry(lambda: post(completion(9)).status_code)
    assert [later(), later(), budget.spent()] == [200, 402, 20]
