"""A record keeps its requests in groups by tier and size, for their price."""

import pytest
from helpers import tokens
from hypothesis import given
from hypothesis import strategies as st

from turnmeter import InvocationUsage, SessionAccount


def groups(record, model="m"):
    """Each group's tier, bounds, input and output."""
    [row] = (row for row in record.models if row.model == model)
    return [(it.service_tier, it.min_input, it.max_input, it.tokens.input, it.tokens.output) for it in row.groups]


def account_of(*requests, model="m", **more):
    account = SessionAccount("x")
    for size, tier in requests:
        account.add(tokens(size, 10), model=model, service_tier=tier, **more)
    return account


@pytest.mark.parametrize("tier", [None, "default", "fast"])
def test_short_requests_of_one_tier_add_nothing_to_the_record(tier):
    record = account_of((100_000, tier), (5, tier)).end()
    assert "groups" not in record.model_dump_json()
    assert record.service_tier == ("fast" if tier == "fast" else None)


def test_requests_are_grouped_by_tier_and_size():
    record = account_of((10, "fast"), (30, "standard"), (20, None), (300_000, None), (310_000, "auto")).end()
    assert groups(record) == [("fast", 10, 10, 10, 10), (None, 20, 30, 50, 20), (None, 300_000, 310_000, 610_000, 20)]
    assert InvocationUsage.model_validate_json(record.model_dump_json()) == record


def test_what_a_total_holds_beyond_the_requests_is_a_group_with_wide_bounds():
    account = account_of((300_000, None))
    account.observe_tokens({"m": tokens(300_500, 70)})
    assert groups(account.end()) == [(None, 300_000, 300_000, 300_000, 10), (None, 0, 300_000, 500, 60)]


def test_output_that_comes_only_in_the_total_is_that_of_the_requests():
    account = account_of((300_000, "fast"), (310_000, "fast"))
    account.observe_tokens({"m": tokens(610_000, 900)})
    assert groups(account.end()) == [("fast", 300_000, 310_000, 610_000, 900)]


def test_tokens_that_cannot_be_tied_to_one_of_two_tiers_are_mixed():
    account = account_of((10, "fast"), (30, "standard"))
    account.observe_tokens({"m": tokens(40, 900)})
    assert groups(account.end())[-1] == ("mixed", 10, 30, 0, 880)
    account = account_of((10, None), (30, None))
    account.describe(service_tier="default")
    account.describe(service_tier="flex")
    assert groups(account.end()) == [("mixed", 10, 30, 40, 20)]
    assert account_of((10, "fast"), (30, "standard"), model=None).end().service_tier == "mixed"


def test_requests_above_their_row_are_not_its_groups():
    account = account_of((300_000, "fast"), (30, "standard"))
    account.observe_tokens({"m": tokens(40, 900)})
    assert groups(account.end()) == [("mixed", 0, 40, 40, 900)]


def test_a_subagent_brings_its_own_tier_region_and_searches():
    child = account_of((10, "flex"))
    child.describe(inference_geo="us", web_searches=2)
    parent = SessionAccount("x")
    parent.add_sum(tokens(70, 1), model="m")
    parent.absorb(child.end())
    parent.describe(web_searches=3)
    record = parent.end()
    assert groups(record) == [("flex", 10, 10, 10, 10), (None, 0, 70, 70, 1)]
    assert (record.inference_geo, record.web_searches) == ("us", 5)


def test_a_request_that_is_named_late_goes_to_that_models_groups():
    account = account_of((300_000, None), model=None, apart=True)
    account.name_model("m")
    account.add(tokens(7, 1), request_id="r")
    account.name_model("n", request_id="r")
    record = account.end()
    assert (groups(record), groups(record, "n")) == ([(None, 300_000, 300_000, 300_000, 10)], [(None, 7, 7, 7, 1)])


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.integers(1, 600_000), st.sampled_from([None, "fast"]))))
def test_only_a_requests_last_copy_is_in_the_groups_however_often_they_were_asked_for(copies):
    account, last = SessionAccount("x"), {}
    for request_id, size, tier in [("first", 600_000, None), *copies]:
        account.add(tokens(size, 1), model="m", request_id=request_id, service_tier=tier)
        last[request_id] = size, tier
        account.pending()
    found = groups(account.end())
    for tier, smallest, largest, input, _ in found:
        assert input == sum(size for size, its in last.values() if its == tier and smallest <= size <= largest)
    assert sum(group[-1] for group in found) == len(last)
