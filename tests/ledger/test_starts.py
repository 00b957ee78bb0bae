"""The table of where a step starts, with no database. A total of n is n tokens of input."""

from itertools import count

import pytest

from turnmeter import TokenUsage
from turnmeter._accounting.place import FirstStep
from turnmeter.kit import Baseline
from turnmeter.ledger._parts import Part, size_of
from turnmeter.ledger._starts import start_of

ids = map(str, count())


def total(n, **more):
    return Baseline(tokens={"": TokenUsage(input=n, output=0)}, **more)


def mark(n, session="s", *, behind=(), **more):
    return Part(names=(next(ids),), session=session, mark=total(n, behind=behind), **{"is_resumed": True} | more)


def start(n, neighbours, *, witness=None, step=None, **more):
    seen = None if witness is None else TokenUsage(input=witness, output=0)
    first = FirstStep(tokens=total(n).tokens, witness=seen, **step or {})
    part = mark(n, step=first, began=10, **more)
    found = start_of(part, first, neighbours)
    return found and (size_of(found.mark), found.caveat)


LOOSE = Part(names=("loose",), session="s", floor=0, is_resumed=True)
ALL = {"saw_all": True}

CASES = {
    "a repeat of a total is no step": (start(500, [mark(400), mark(500)], witness=100, step={"may_repeat": True}), 500),
    "a witness proves a lower mark": (start(500, [mark(200), mark(400)], witness=300), 200),
    "a witness proves zero": (start(500, [mark(400)], witness=500), 0),
    "a witness proves another session's mark": (start(500, [mark(300, "other")], witness=200), 300),
    "a witness proves the adapter's fallback": (start(500, [], witness=50, step={"fallbacks": (total(450),)}), 450),
    "each process starts at zero": (start(500, [mark(900)], step={"restarts": True}), 0),
    "but it may have been warm": (start(500, [mark(200)], step={"restarts": True}), (0, "shared")),
    "also after a prompt with no mark": (start(500, [LOOSE], step={"restarts": True}), (0, "shared")),
    "the highest mark below": (start(500, [mark(100), mark(400), mark(900)]), 400),
    "its own end is no start": (start(500, [mark(100), mark(500)]), 100),
    "the log's promise is above it": (start(500, [mark(100)], promised=total(450)), 450),
    "the mark may have risen unseen": (start(500, [mark(400, behind=["tokens"])]), (400, "shared")),
    "the totals may have restarted": (start(500, [mark(400)], step={"may_restart": True}), (400, "approximate")),
    "a whole witness is smaller": (start(500, [mark(300)], witness=100, step=ALL), (300, "shared")),
    "other work explains a smaller one": (start(500, [mark(300)], witness=100), (300, "approximate")),
    "unless the log vouches for it": (start(500, [mark(300)], witness=100, promised=total(300)), 300),
    "the witness is larger": (start(500, [mark(450)], witness=100), None),
    "a fork starts at its source": (start(500, [mark(300, "o")], source="o"), (300, "approximate")),
    "as it was then": (start(500, [mark(300, "o"), mark(400, "o", began=20)], source="o"), (300, "approximate")),
    "a new session starts at zero": (start(500, [], is_resumed=False), 0),
    "as does one that another run saw begin": (start(500, [LOOSE.having(is_resumed=False)]), 0),
    "unless a whole witness is smaller": (start(500, [], witness=100, step=ALL, is_resumed=False), (0, "shared")),
    "a resumed one has no start": (start(500, []), None),
    "nor has one with a past": (start(500, [LOOSE.having(follows_other_spend=True)], is_resumed=False), None),
}


@pytest.mark.parametrize("case", CASES)
def test_where_a_step_starts(case):
    found, right = CASES[case]
    assert found == ((right, None) if isinstance(right, int) else right)


def test_a_total_of_cost_alone_starts_at_the_highest_cost_below_it():
    marks = [Part(names=(str(cost),), session="s", mark=Baseline(cost=cost)) for cost in (0.1, 0.4, 0.9)]
    step = FirstStep(cost=0.5)
    found = start_of(Part(names=("p",), session="s", step=step, mark=Baseline(cost=0.5)), step, marks)
    assert (found.mark.cost, found.caveat) == (0.4, None)
