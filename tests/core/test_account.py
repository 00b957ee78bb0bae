from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
from helpers import of_cost, of_tokens, tokens

from turnmeter import InvocationUsage, ModelUsage, SessionAccount, normalize
from turnmeter.kit import Baseline


@pytest.fixture
def account():
    return SessionAccount("mine", session_id="s1")


def observed(account, *totals):
    """A record for each pair of running totals: uncached input, and cost."""
    records = []
    for input, cost in totals:
        account.observe_tokens(None if input is None else tokens(input, 0))
        account.observe_cost(cost)
        records.append(account.end())
    return records


def test_requests_sum_by_model_and_a_repeated_id_replaces_its_copy(account):
    account.begin("i1")
    account.add(None, model="a", request_id="r1")
    account.add(tokens(1, 9), model="a", cost=0.1, request_id="r1")
    account.add(tokens(20, 1), model="b", cost=0.2)
    account.add(tokens(20, 1), model="b", cost=0.1)
    assert account.end("failed") == InvocationUsage(
        harness="mine",
        session_id="s1",
        invocation_id="i1",
        outcome="failed",
        tokens=tokens(41, 11),
        cost=0.4,
        models=[
            ModelUsage(model="a", tokens=tokens(1, 9), cost=0.1),
            ModelUsage(model="b", tokens=tokens(40, 2), cost=0.3),
        ],
        requests=3,
        max_request_input=20,
    )
    assert account.end() == InvocationUsage(harness="mine", session_id="s1")


def test_rows_sum_to_the_record_with_an_unnamed_one_beside_the_named(account):
    account.add(tokens(1, 1), model="a")
    account.add(tokens(1, 1))
    assert [row.model for row in account.end().models] == ["a", ""]
    account.add(tokens(1, 1), model="a")
    account.observe_cost(0.5)
    assert account.end().models == (ModelUsage(model="a", tokens=tokens(1, 1)),)


@pytest.mark.parametrize("apart", [False, True])
def test_a_request_with_no_usage_makes_the_figure_partial(account, apart):
    account.add(None, apart=apart)
    assert of_tokens([account.end()]) == [(None, "partial")]
    account.add(None, apart=apart)
    account.add(tokens(5, 1), cost=0.1, apart=apart)
    record = account.end()
    assert (of_tokens([record]), of_cost([record])) == ([(5, "partial")], [(0.1, "partial")])


def test_running_totals_give_steps_and_a_fall_gives_none(account):
    records = observed(account, (10, 0.3), (10, 0.3), (4, 0.1), (9, 0.15))
    assert of_tokens(records) == [(10, None), (0, None), (None, "counter_reset"), (5, None)]
    assert of_cost(records) == [(0.3, None), (0.0, None), (None, "counter_reset"), (0.05, None)]


def test_a_missing_total_leaves_no_baseline(account):
    records = observed(account, (None, None), (10, 0.3), (15, 0.5))
    assert of_tokens(records) == [(None, None), (None, "baseline_unknown"), (5, None)]
    assert of_cost(records) == [(None, None), (None, "baseline_unknown"), (0.2, None)]


def test_a_total_that_goes_missing_after_another_leaves_a_lower_bound(account):
    account.observe_tokens(tokens(3, 0))
    account.observe_cost(0.1)
    records = observed(account, (None, None))
    assert (of_tokens(records), of_cost(records)) == ([(3, "partial")], [(0.1, "partial")])


@pytest.mark.parametrize("junk", ["prompt text", float("nan"), -1, True, 1e300])
def test_a_malformed_cost_is_invalid_with_one_warning_and_the_tokens_stand(account, junk, caplog):
    account.observe_cost(junk)
    records = observed(account, (10, junk), (20, 0.5))
    assert of_cost(records) == [(None, "invalid"), (None, "baseline_unknown")]
    assert of_tokens(records) == [(10, None), (10, None)]
    assert caplog.messages == ["mine session 's1': malformed cost left out"]


def test_reset(account):
    observed(account, (10, 0.1))
    account.reset()
    records = observed(account, (30, 0.3), (None, None), (40, 0.4))
    assert of_tokens(records) == [(None, "counter_reset"), (None, None), (None, "baseline_unknown")]
    assert of_cost(records) == [(None, "counter_reset"), (None, None), (None, "baseline_unknown")]


@pytest.mark.parametrize(
    ("resumed", "has_saved", "expected"),
    [
        (False, True, (30, None)),
        (True, True, (20, None)),
        (None, True, (20, None)),
        (True, False, (None, "baseline_unknown")),
        (None, False, (30, "shared")),
    ],
)
def test_start(account, resumed, has_saved, expected):
    observed(account, (10, 10))
    later = SessionAccount("mine")
    later.start(resumed=resumed, saved=account.baseline if has_saved else None)
    records = observed(later, (30, 30), (35, 35))
    assert of_tokens(records) == of_cost(records) == [expected, (5, None)]


def test_a_baseline_saved_in_the_midst_of_an_invocation_makes_the_next_step_shared(account):
    observed(account, (10, 10))
    account.begin()
    later = SessionAccount("mine")
    later.start(resumed=True, saved=account.baseline)
    records = observed(later, (30, 30))
    assert of_tokens(records) == of_cost(records) == [(20, "shared")]


def test_a_total_replaces_the_requests_before_it_unless_they_are_apart(account):
    account.add(tokens(7, 0), cost=7)
    account.add(tokens(100, 0), cost=100, apart=True)
    records = observed(account, (10, 10), (15, 15))
    assert of_tokens(records) == of_cost(records) == [(110, None), (5, None)]


def test_spend_after_the_last_total_makes_the_next_step_shared(account):
    account.observe_tokens(tokens(10, 0))
    account.observe_cost(10)
    account.add(tokens(2, 0), cost=2)
    records = [account.end(), *observed(account, (15, 15), (20, 20))]
    assert of_tokens(records) == of_cost(records) == [(12, None), (5, "shared"), (5, None)]


def test_an_invocation_that_is_cut_short(account):
    account.observe_tokens(tokens(10, 0))
    account.observe_cost(10)
    pending = account.pending()
    records = [account.end("unfinished"), *observed(account, (15, 15))]
    assert (pending, account.pending()) == (records[0], None)
    assert of_tokens(records) == of_cost(records) == [(10, "partial"), (5, "shared")]


def test_a_step_of_nothing_is_never_shared(account):
    account.miss()
    records = observed(account, (0, 0))
    assert of_tokens(records) == of_cost(records) == [(0, None)]


@pytest.mark.parametrize(
    ("total", "seen", "expected"),
    [(15, 5, (5, None)), (15, 4, (5, "shared")), (15, 6, (5, "approximate")), (9, 4, (4, "partial"))],
)
def test_what_was_seen_proves_a_step_or_stands_in_for_it(account, total, seen, expected):
    observed(account, (10, None))
    account.miss("tokens")
    assert account.observe_tokens(tokens(total, 0), seen=tokens(seen, 0)) == (5 if total == 15 else None)
    assert of_tokens([account.end()]) == [expected]


def test_totals_by_model(account):
    account.observe_tokens({"a": tokens(1, 1), "b": tokens(2, 2)})
    account.observe_cost(0.3, by_model={"a": 0.1, "b": 0.2})
    account.end()
    account.observe_tokens({"a": tokens(1, 1), "b": tokens(5, 2), "c": tokens(7, 0)})
    assert account.observe_cost(1.0, by_model={"a": 0.1, "b": 0.5, "c": 0.4}) == 0.7
    assert account.end().models == (
        ModelUsage(model="b", tokens=tokens(3, 0), cost=0.3),
        ModelUsage(model="c", tokens=tokens(7, 0), cost=0.4),
    )
    account.observe_tokens({"c": tokens(99, 0)})
    account.observe_cost(2.0, by_model={"a": 0.1, "b": 0.5, "c": 0.5})
    record = account.end()
    assert (record.tokens_caveat, record.cost, record.models) == ("counter_reset", 1.0, ())


@pytest.mark.parametrize(
    ("before", "now", "step"),
    [
        (
            tokens(1, 5, 2, 4, 2, write_ephemeral_5m=1, write_ephemeral_1h=3),
            tokens(2, 9, 4, 9, 6, write_ephemeral_5m=3, write_ephemeral_1h=6),
            tokens(1, 4, 2, 5, 4, write_ephemeral_5m=2, write_ephemeral_1h=3),
        ),
        (tokens(1, 5, 0, 4), tokens(1, 9, 0, 9, 3, write_ephemeral_1h=4), tokens(0, 4, 0, 5)),
        (tokens(1, 0), tokens(1, 9, 0, 9, 3, write_ephemeral_1h=4), tokens(0, 9, 0, 9, 3, write_ephemeral_1h=4)),
        (
            tokens(1, 5, 0, 4, 2, write_ephemeral_1h=4),
            tokens(1, 6, 0, 7, 2, write_ephemeral_1h=7),
            tokens(0, 1, 0, 3, 0, write_ephemeral_1h=3),
        ),
        (tokens(1, 5, reasoning=1), tokens(1, 6, reasoning=5), tokens(0, 1)),
        (tokens(1, 5, reasoning=2), tokens(1, 6, reasoning=1), tokens(0, 1)),
        (
            tokens(1, 5, 0, 4, write_ephemeral_5m=0, write_ephemeral_1h=0),
            tokens(1, 5, 0, 7, write_ephemeral_5m=2, write_ephemeral_1h=2),
            tokens(0, 0, 0, 3, write_ephemeral_5m=2),
        ),
        *(
            (tokens(5, 5, 5, 5), fallen, None)
            for fallen in (tokens(9, 4, 9, 9), tokens(9, 9, 4, 9), tokens(9, 9, 9, 4))
        ),
    ],
)
def test_a_subset_has_a_step_only_if_both_totals_report_it_and_it_fits(account, before, now, step):
    account.rebase_tokens(before)
    account.observe_tokens(now)
    assert account.end().tokens == step


@pytest.mark.parametrize(
    ("notes", "present", "absent"),
    [
        (["partial"], (5, "partial"), "partial"),
        (["shared"], (5, "shared"), None),
        (["approximate"], (5, "approximate"), "partial"),
        (["partial", "shared"], (5, "approximate"), "partial"),
        (["shared", "baseline_unknown"], (None, "baseline_unknown"), "baseline_unknown"),
        (["baseline_unknown", "counter_reset"], (None, "counter_reset"), "counter_reset"),
        (["counter_reset", "invalid"], (None, "invalid"), "invalid"),
    ],
)
def test_caveats_reduce_to_one(account, notes, present, absent):
    account.add(tokens(5, 0), cost=5)
    for expected in (present, (None, absent)):
        for caveat in notes:
            account.note(caveat)
        records = [account.end()]
        assert of_tokens(records) == of_cost(records) == [expected]


def test_an_overflowing_sum_is_invalid(account, caplog):
    account.add(tokens(2**63 - 1, 0), model="a", cost=0.1)
    account.add(tokens(1, 0), model="a", cost=0.1)
    record = account.end()
    assert (record.tokens, record.tokens_caveat, record.cost, len(caplog.messages)) == (None, "invalid", 0.2, 1)


def test_the_callers_mistakes_are_errors_and_lose_nothing(account):
    account.add(tokens(5, 0))
    with pytest.raises(TypeError, match="normalize"):
        account.add({"input_tokens": 1})
    with pytest.raises(ValueError, match="figure"):
        account.note("partial", "token")
    with pytest.raises(ValueError, match="outcome"):
        account.end("done")
    assert of_tokens([account.end()]) == [(5, None)]


@pytest.mark.parametrize("count", range(4))
def test_each_count_matters_to_a_step(account, count):
    def only(size):
        return tokens(*(size * (index == count) for index in range(4)))

    account.observe_tokens(only(5))
    assert account.observe_tokens(only(7)) == 2
    assert (account.is_open, account.end().tokens) == (True, only(7))
    assert account.observe_tokens(only(6)) is None


def test_rebasing_counts_nothing_and_makes_the_baseline_sure(account):
    account.miss()
    account.add(tokens(3, 0), cost=3)
    account.rebase_tokens({"a": tokens(10, 0)})
    account.rebase_cost(10, by_model={"a": 10})
    assert of_tokens([account.end()]) == [(None, "partial")]
    account.observe_cost(12, by_model={"a": 12})
    assert account.is_open
    account.observe_tokens({"a": tokens(15, 0)})
    record = account.end()
    assert record.models == (ModelUsage(model="a", tokens=tokens(5, 0), cost=2),)
    assert (record.tokens_caveat, record.cost_caveat) == (None, None)


@pytest.mark.parametrize(
    ("total", "by_model", "rows"),
    [(0, None, [("a", 0.1), ("b", 0.2)]), (1, None, []), (0.2, {"a": 0.2}, []), (0.1, {"a": 0.1}, [("b", 0.2)])],
)
def test_costs_are_split_only_if_every_models_step_is_known(account, total, by_model, rows):
    account.rebase_cost(total, by_model=by_model)
    account.observe_cost(0.3 if total < 1 else 1.3, by_model={"a": 0.1, "b": 0.2})
    assert [(row.model, row.cost) for row in account.end().models] == rows


def test_rows_are_rounded_and_hold_only_figures_that_the_record_has(account):
    account.observe_cost(0.2, by_model={"a": 0.1, "b": 0.1})
    account.end()
    account.observe_cost(0.6, by_model={"a": 0.3, "b": 0.3})
    account.add(tokens(0, 0), model="a", apart=True)
    account.note("partial", "tokens")
    assert account.end().models == (ModelUsage(model="a", cost=0.2), ModelUsage(model="b", cost=0.2))


def test_work_with_no_cost_total_makes_the_next_cost_shared(account):
    account.add(None)
    assert of_cost([account.end(), *observed(account, (None, 5))]) == [(None, None), (5, "shared")]
    account.add(tokens(1, 0))
    assert of_cost(observed(account, (None, 6), (None, 8))) == [(1, None), (2, None)]


def test_a_shared_figure_that_is_cut_short_is_approximate(account):
    account.miss()
    account.observe_tokens(tokens(5, 0))
    records = [account.end("unfinished")]
    assert (of_tokens(records), of_cost(records)) == ([(5, "approximate")], [(None, None)])


def test_an_unknown_baseline_is_not_a_reset(account):
    account.start(resumed=True)
    assert of_tokens(observed(account, (1, 1))) == [(None, "baseline_unknown")]


def test_seen_gives_a_step_only_the_subsets_that_it_lacks(account):
    account.observe_tokens(tokens(1, 5, reasoning=2), seen=tokens(1, 5))
    assert account.end().tokens.reasoning == 2


def test_a_request_that_is_apart_counts_once(account):
    account.add(tokens(5, 1), cost=1, request_id="r", apart=True)
    account.add(tokens(6, 1), cost=2, request_id="r", apart=True)
    record = account.end()
    assert (record.tokens, record.cost, record.requests) == (tokens(5, 1), 1, 1)


def test_the_callers_dict_of_costs_may_change(account):
    by_model = {}
    for total in (0.25, 0.75):
        by_model["m"] = total
        account.observe_cost(total, by_model=by_model)
        record = account.end()
    assert record.models == (ModelUsage(model="m", cost=0.5),)


def test_pending_follows_a_change_to_any_earlier_request(account):
    for name, input in (("a", 1), ("b", 10), ("c", 100), ("a", 2), ("c", 200)):
        account.add(tokens(input, 0), model=name, request_id=name)
        pending = account.pending()
    assert (pending.tokens.input, pending.requests, pending.max_request_input) == (212, 3, 200)
    account.name_model("b", request_id="a")
    assert [(row.model, row.tokens.input) for row in account.end().models] == [("b", 12), ("c", 200)]


def test_a_request_that_began_must_report_or_be_refused(account):
    def after(*steps):
        for verb in steps:
            verb()
        return of_tokens([account.end()])[0]

    begins, is_refused = partial(account.expect, "r"), partial(account.refuse, "r")
    reports = partial(account.add, tokens(5, 0), request_id="r")
    assert after(begins, reports) == after(begins, is_refused, begins, reports) == (5, None)
    assert after(begins, begins, reports) == after(reports, begins) == (5, "partial")
    assert after(begins) == (None, "partial")
    assert after(begins, is_refused) == (0, None)


def test_zero_beside_work_is_no_measurement(account):
    account.add(tokens(0, 0), cost=0)
    answered = account.end()
    account.add(tokens(5, 0), cost=0, apart=True)
    account.add(tokens(5, 0), cost=1, apart=True)
    unpriced = account.end()
    account.start(resumed=False)
    records = [answered, unpriced, *observed(account, (0, 0), (5, 0))]
    account.note_answer()
    records += observed(account, (5, 0))
    assert of_tokens(records) == [(None, "partial"), (10, None), (0, None), (5, None), (None, "partial")]
    assert of_cost(records) == [(0, "partial"), (1, "partial"), (0, None), (0, "partial"), (0, "partial")]


def test_a_sum_is_no_request_but_bounds_the_requests_in_it(account):
    account.add(tokens(5, 0, 10, 20), apart=True)
    account.add_sum(tokens(50, 0))
    record = account.end()
    assert (record.requests, record.max_request_input) == (None, 50)
    account.add_sum(tokens(50, 0))
    assert account.end().max_request_input is None


def test_a_part_with_no_price_makes_the_cost_partial(account):
    account.add_sum(tokens(5, 0), cost=1)
    account.add_sum(tokens(5, 0))
    assert of_cost([account.end()]) == [(1, "partial")]


SAVED = Baseline(tokens={"main": tokens(10, 0), "side": tokens(10, 0)}, cost=20)


@pytest.mark.parametrize(
    ("totals", "seen_all", "expected_tokens", "expected_cost"),
    [
        ({"main": 15, "side": 10}, True, (5, None), (5, None)),
        ({"main": 15, "side": 17}, True, (12, None), (12, None)),
        ({"main": 18, "side": 10}, False, (8, "approximate"), (8, "approximate")),
        ({"main": 10, "side": 17, "new": 5}, False, (12, "approximate"), (12, "approximate")),
        ({"main": 18, "side": 10}, True, (5, "partial"), (None, "baseline_unknown")),
        ({"main": 13, "side": 10}, False, (5, "partial"), (None, "baseline_unknown")),
        ({"main": 9, "side": 30}, False, (5, "partial"), (None, "baseline_unknown")),
    ],
)
def test_a_witness_proves_or_refutes_a_saved_baseline(account, totals, seen_all, expected_tokens, expected_cost):
    account.start(resumed=True, saved=SAVED)
    account.observe_tokens({model: tokens(n, 0) for model, n in totals.items()}, seen=tokens(5, 0), seen_all=seen_all)
    account.observe_cost(sum(totals.values()))
    records = [account.end()]
    assert (of_tokens(records), of_cost(records)) == ([expected_tokens], [expected_cost])


def test_a_proven_baseline_needs_no_witness_and_a_fallback_does(account):
    totals = {"main": tokens(18, 0), "side": tokens(10, 0)}
    account.start(resumed=True, saved=SAVED.model_copy(update={"proven": True}))
    account.observe_tokens(totals, seen=tokens(5, 0))
    assert of_tokens([account.end()]) == [(8, None)]
    for witness, expected in ((8, (8, None)), (5, (5, "partial"))):
        account.start(resumed=True)
        account.observe_tokens(totals, seen=tokens(witness, 0), fallbacks=[Baseline(), SAVED])
        assert of_tokens([account.end()]) == [expected]


def test_a_witness_refutes_a_start_at_zero_and_doubts_the_cost_beside_tokens_that_fell(account):
    for total, cost in ((30, 30), (20, 35)):
        account.observe_tokens(tokens(total, 0), seen=tokens(5, 0), seen_all=True)
        account.observe_cost(cost)
        assert of_cost([account.end()]) == [(30, "shared") if total == 30 else (5, "approximate")]


def test_a_doubt_outlasts_the_process(account):
    account.doubt("cost")
    later = SessionAccount("mine")
    later.start(resumed=True, saved=account.baseline)
    records = observed(later, (5, 5), (6, 6))
    assert (of_tokens(records), of_cost(records)) == ([(5, None), (1, None)], [(5, "approximate"), (1, None)])


@pytest.mark.parametrize(("shown_write", "expected"), [(9, (4, 5)), (8, (None, None))])
def test_requests_give_a_step_its_durations_only_if_they_show_every_write(account, shown_write, expected):
    account.add(tokens(1, 1, 0, shown_write, write_ephemeral_5m=4, write_ephemeral_1h=shown_write - 4), model="a")
    account.observe_tokens({"a": tokens(1, 70, 0, 9), "b": tokens(3, 3, 0, 0)})
    cache = account.end().tokens.cache
    assert (cache.write_ephemeral_5m, cache.write_ephemeral_1h) == expected


def test_a_subagents_record_is_absorbed_with_its_rows_requests_and_caveats(account):
    child = SessionAccount("mine")
    child.add(tokens(7, 0), model="small", cost=1)
    child.add(tokens(2, 0), cost=2)
    child.note("shared", "cost")
    account.add(tokens(5, 0), cost=4, apart=True)
    account.name_model("large")
    account.absorb(child.end())
    record = account.end()
    rows = [(row.model, row.tokens.input) for row in record.models]
    assert rows == [("large", 5), ("small", 7), ("", 2)]
    assert (record.requests, record.max_request_input, record.cost, record.cost_caveat) == (3, 7, 7, "shared")
    account.add(tokens(5, 0), cost=4)
    account.absorb(InvocationUsage(harness="mine", tokens_caveat="invalid", cost_caveat="counter_reset"))
    assert of_tokens([account.pending()]) == [(5, "partial")]
    assert of_cost([account.end()]) == [(4, "approximate")]


def test_times_and_tier(account):
    start = datetime(2026, 1, 1, tzinfo=UTC)
    account.describe(started_at=start, service_tier="flex")
    account.describe(started_at=start + timedelta(1), ended_at=start + timedelta(seconds=90), service_tier="default")
    account.describe(ended_at=start - timedelta(1))
    record = account.end()
    assert (record.started_at, record.duration, record.service_tier) == (start, 90, "flex")
    assert account.end() == InvocationUsage(harness="mine", session_id="s1")


def test_usage_that_cannot_be_read_is_invalid(account):
    read = partial(account.read_tokens, partial(normalize, "anthropic"))
    assert (read(None), account.end().tokens_caveat) == (None, None)
    assert (read({"input_tokens": "x"}), account.end().tokens_caveat) == (None, "invalid")


def test_a_subagents_costs_keep_their_models_and_its_unpriced_work_is_partial(account):
    account.absorb(InvocationUsage(harness="mine", tokens=tokens(1, 0), cost=0.5))
    rows = [ModelUsage(model="m", tokens=tokens(2, 0), cost=0.25)]
    account.absorb(InvocationUsage(harness="mine", tokens=tokens(2, 0), cost=0.25, models=rows))
    assert {row.model: row.cost for row in account.pending().models} == {"": 0.5, "m": 0.25}
    account.absorb(InvocationUsage(harness="mine", tokens=tokens(4, 0)))
    assert of_cost([account.end()]) == [(0.75, "partial")]


@pytest.mark.parametrize("work", [lambda a: a.expect("r"), lambda a: a.add_sum(tokens(1, 0))])
def test_any_work_opens_an_invocation(account, work):
    work(account)
    assert account.close().tokens_caveat == "partial"


def test_a_new_start_puts_the_totals_back_at_zero(account):
    observed(account, (5, 0.5))
    account.start(resumed=False)
    records = observed(account, (7, 0.75))
    assert (of_tokens(records), of_cost(records)) == ([(7, None)], [(0.75, None)])


def test_a_sum_that_overflows_is_invalid(account):
    for _ in range(2):
        account.add_sum(tokens(2**63 - 1, 0))
    assert of_tokens([account.end()]) == [(None, "invalid")]


def written(write, reasoning=None, **durations):
    return tokens(1, 5, 0, write, reasoning, **durations)


@pytest.mark.parametrize(
    ("total", "witness", "expected"),
    [
        (written(4), written(4, 2, writeEphemeral1h=4), written(4, 2, writeEphemeral1h=4)),
        (written(1, 3), written(1, 2, writeEphemeral5m=1), written(1, 3, writeEphemeral5m=1)),
        (written(0), written(0, writeEphemeral5m=0), written(0, writeEphemeral5m=0)),
        (written(4, writeEphemeral5m=4), written(4, 2), written(4, 2, writeEphemeral5m=4)),
        (written(4, writeEphemeral1h=4), written(4, 2), written(4, 2, writeEphemeral1h=4)),
        (written(4), tokens(1, 5), written(4)),
    ],
)
def test_a_witness_that_is_the_whole_step_gives_the_subsets_that_it_lacks(account, total, witness, expected):
    account.observe_tokens(total, seen=witness)
    assert account.end().tokens == expected


def test_a_witness_of_zero_proves_no_baseline(account):
    account.start(resumed=True, saved=Baseline(tokens={"main": tokens(5, 0)}))
    account.observe_tokens({"main": tokens(5, 0), "other": tokens(9, 0)}, seen=tokens(0, 0))
    assert of_tokens([account.end()]) == [(9, "approximate")]


def test_a_later_copy_of_a_request_replaces_its_size(account):
    for input in 3, 5:
        account.add(tokens(input, 0), request_id="r")
    record = account.end()
    assert (record.requests, record.max_request_input) == (1, 5)


def test_one_cost_for_several_models_is_in_no_row(account):
    account.observe_tokens({"a": tokens(1, 0), "b": tokens(2, 0)})
    account.observe_cost(0.5)
    assert [(row.model, row.cost) for row in account.end().models] == [("a", None), ("b", None)]


def test_costs_by_model_go_on_from_a_saved_baseline(account):
    account.observe_cost(0.5, by_model={"a": 0.5})
    account.end()
    later = SessionAccount("mine")
    later.start(resumed=True, saved=account.baseline)
    later.observe_cost(1.5, by_model={"a": 0.75, "b": 0.75})
    later.add_sum(None, model="c", cost=2)
    assert {row.model: row.cost for row in later.end().models} == {"a": 0.25, "b": 0.75, "c": 2}


def test_a_subagents_caveat_passes_to_its_parent(account):
    account.absorb(InvocationUsage(harness="mine", tokens=tokens(1, 0), tokens_caveat="shared"))
    assert of_tokens([account.end()]) == [(1, "shared")]


def test_a_total_that_dips_once_does_not_charge_the_next_step_the_whole_session():
    account, records = SessionAccount("mine"), []
    for total in (50, 0, 55, 60):
        account.observe_tokens(tokens(total, 0))
        account.observe_cost(total)
        records.append(account.end())
    assert of_tokens(records) == of_cost(records) == [(50, None), (None, "counter_reset"), (55, "shared"), (5, None)]


def test_a_cost_beside_refused_counts_is_approximate_also_in_a_parent():
    child, parent = SessionAccount("mine"), SessionAccount("mine")
    child.note("invalid", "tokens")
    child.add(None, cost=2)
    parent.add(tokens(1, 0), cost=1)
    parent.absorb(record := child.end())
    assert of_cost([record, parent.end()]) == [(2, "approximate"), (3, "approximate")]
