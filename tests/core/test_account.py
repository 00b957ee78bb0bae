import pytest
from helpers import of_cost, of_tokens, tokens

from turnmeter import InvocationUsage, ModelUsage, SessionAccount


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
    )
    assert account.end() == InvocationUsage(harness="mine", session_id="s1")


def test_rows_are_given_only_if_they_sum_to_the_record(account):
    account.add(tokens(1, 1), model="a")
    account.add(tokens(1, 1))
    assert account.end().models == ()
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
    assert (of_tokens([record]), of_cost([record])) == ([(5, "partial")], [(0.1, None if apart else "partial")])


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


def test_rebasing_counts_nothing_and_leaves_nothing_owed(account):
    account.miss()
    account.add(tokens(3, 0), cost=3)
    account.rebase_tokens({"a": tokens(10, 0)})
    account.rebase_cost(10, by_model={"a": 10})
    assert account.end() == InvocationUsage(harness="mine", session_id="s1")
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
