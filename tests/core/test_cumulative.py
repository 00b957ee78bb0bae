import math
import sys
from decimal import Decimal

import pytest
from hypothesis import given

from turnmeter import CumulativeCostTracker, UsageError
from turnmeter.testing import running_totals


def steps(totals, baseline=0.0):
    tracker = CumulativeCostTracker(baseline)
    return [tracker.observe(total) for total in totals]


@pytest.mark.parametrize(
    ("totals", "expected"),
    [
        ([0.0355275, 0.0395142], [0.0355275, 0.0039867]),
        ([0.1, 0.1], [0.1, 0.0]),
        ([0.3, 0.1, 0.15], [0.3, None, 0.05]),
        ([0, 2], [0.0, 2.0]),
        *(
            ([0.1, junk, 0.4, 0.5], [0.1, None, None, 0.1])
            for junk in (None, math.nan, math.inf, -math.inf, -0.2, True, "0.2", [0.2], 10**400)
        ),
    ],
    ids=lambda value: "",
)
def test_the_table(totals, expected):
    assert steps(totals) == expected


def test_reset():
    tracker = CumulativeCostTracker()
    tracker.observe(0.01)
    tracker.reset()
    assert [tracker.observe(0.02), tracker.observe(0.05)] == [None, 0.03]
    tracker.reset(0.0)
    assert tracker.observe(0.02) == 0.02


def test_steps_are_rounded_and_the_baseline_is_not():
    tracker = CumulativeCostTracker()
    assert (tracker.observe(0.123456789012), tracker.baseline) == (0.123456789, 0.123456789012)
    assert steps([0.12345678916]) == [0.1234567892]


def test_a_baseline_may_be_given_or_unknown_but_not_junk():
    assert (steps([0.5], 0.2), steps([0.5, 0.6], None)) == ([0.3], [None, 0.1])
    with pytest.raises(UsageError, match="-1"):
        CumulativeCostTracker(-1)


@given(running_totals(faults=False))
def test_sound_totals_give_every_true_step(pairs):
    assert steps(total for total, _ in pairs) == [cost for _, cost in pairs]


@given(running_totals())
def test_a_step_is_true_or_absent_and_two_sound_totals_give_one(pairs):
    before = 0.0
    for step, (total, cost) in zip(steps(total for total, _ in pairs), pairs, strict=True):
        sound = type(total) is float and 0 <= total < math.inf
        assert step == (cost if sound and before is not None and total >= before else None)
        before = total if sound else None


def test_the_edges_of_an_amount():
    assert steps([sys.float_info.max]) == [sys.float_info.max]
    assert steps([Decimal("0.1"), Decimal("sNaN"), Decimal("0.3"), Decimal(-1)]) == [0.1, None, None, None]
    assert str(steps([-0.0])) == "[0.0]"
