"""A ledger that 0.4.0 wrote.

In `ledger-2.sql`, acme has a limit of $50, and one of $5 for the user ann. It has ann's two prompts in Claude Code's
session `s` ($0.10 and $0.20), two of Codex's thread `t` ($1 and $2), half a million tokens with no price, a refund of
$1, and a dead worker's $0.40.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from spending import HAIKU, charged, deliver, exec_run, prompt

from turnmeter.ledger import Ledger


@pytest.fixture
def stored(tmp_path):
    with closing(sqlite3.connect(tmp_path / "usage.db")) as connection:
        connection.executescript((Path(__file__).parents[1] / "stored" / "ledger-2.sql").read_text())
    with closing(Ledger(f"sqlite:///{tmp_path}/usage.db")) as ledger:
        yield ledger


def test_it_opens_whole(stored):
    assert (len(stored.records("acme")), charged(stored), charged(stored, tags={"user": "ann"})) == (6, 3.7, 0.3)
    assert [entry.amount for entry in stored.entries("acme")[:5]] == [0.1, 0.2, 1, 2, -1]
    balances = stored.balance("acme", tags={"user": "ann"})
    assert [(each.name, each.charged, each.unpriced) for each in balances] == [("", 2.7, 5), ("trial", 0.3, 0)]


def test_its_sessions_go_on_and_an_old_stream_adds_nothing(stored):
    deliver(stored, prompt(1, session="s", before=0.3))
    for total in (7_000_000, 1_000_000, 3_000_000):
        deliver(stored, exec_run(total), "codex", model=HAIKU)
    assert charged(stored) == 3.7 + 1 + 4
