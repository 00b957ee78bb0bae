"""OpenCode's database in version 2, after an upgrade, and after `/undo`."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from corpus import LOGS, four
from made_up_logs import milliseconds, spend

from turnmeter import logs

NEW_TABLES = """
CREATE TABLE session_v2 (id, parent_id, directory, version, time_created,
    cost, tokens_input, tokens_output, tokens_reasoning, tokens_cache_read, tokens_cache_write);
CREATE TABLE session_message (id, session_id, type, time_created, data);
"""


def run(path, script="", rows=()):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(script)
        for table, row in rows:
            database.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row)


def session(name, second, *, input=0, parent=None, version="2.2.5"):
    """`input` is its saved total, at a dollar for 1,000."""
    return "session_v2", (name, parent, "/app", version, milliseconds(second), input / 1000, input, 0, 0, 0, 0)


def message(session, kind, second, name=None, **data):
    row = (name or f"{session}-{second}", session, kind, milliseconds(second), json.dumps(data))
    return "session_message", row


def answer(session, second, input, **more):
    tokens = {"input": input, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
    data = {"time": {"completed": milliseconds(second + 1)}, "model": {"id": "m"}, "finish": "stop"}
    return message(session, "assistant", second, tokens=tokens, cost=input / 1000, **data | more)


def turn(session, second, input, outcome="succeeded", **more):
    end = message(session, "idle", second + 9, outcome=outcome)
    return [message(session, "user", second), answer(session, second + 1, input, **more), end]


@pytest.fixture
def database(tmp_path):
    return tmp_path / "opencode.db"


@pytest.fixture
def recorded(database):
    return lambda name: shutil.copy(LOGS[f"opencode/{name}"].home / "opencode.db", database)


def test_version_2_has_a_subagent_in_its_prompt_and_the_title_in_the_rest(database):
    task = {"type": "tool", "name": "subagent", "state": {"metadata": {"sessionID": "child"}}}
    rows = [session("s", 0, input=1000 + 200 + 30), *turn("s", 1, 1000, content=[task]), *turn("s", 20, 200)]
    run(database, NEW_TABLES, [*rows, session("child", 3, input=4000, parent="s"), *turn("child", 3, 4000)])
    assert spend(database) == [(5000, None), (200, None), (30, None)]
    assert [(record.cost, record.unprompted) for record in logs.read(database)] == [
        (5, False),
        (0.2, False),
        (0.03, True),
    ]


@pytest.mark.parametrize(("said", "outcome"), [("interrupted", "cancelled"), ("failed", "failed")])
def test_a_request_of_version_2_that_has_no_tokens_makes_its_prompt_partial(database, said, outcome):
    rows = [session("s", 0, input=70), *turn("s", 1, 70, outcome=said), message("s", "assistant", 5)]
    run(database, NEW_TABLES, rows)
    assert [(record.outcome, record.tokens_caveat) for record in logs.read(database)] == [(outcome, "partial")]


def test_a_fork_of_version_2_counts_its_own_and_says_when_its_source_is_gone(database):
    fork = [session("fork", 50, input=7), *turn("fork", 1, 1000), *turn("fork", 51, 7)]
    run(database, NEW_TABLES, [session("s", 0, input=1000), *turn("s", 1, 1000), *fork])
    assert spend(database) == [(1000, None), (7, None)]
    run(database, "DELETE FROM session_v2 WHERE id = 's'")
    assert spend(database) == [(7, None), (None, "partial")]


def test_after_an_upgrade_old_and_new_spend_each_count_once(database, recorded):
    before = spend(recorded("subagent"))
    copy_all_but_the_subagent = """
        INSERT INTO session_v2 SELECT id, parent_id, directory, version, time_created, 9, 9e6, 9e6, 0, 0, 0
            FROM session WHERE parent_id IS NULL;
        INSERT INTO session_message SELECT id, session_id, json_extract(data, '$.role'), time_created, data
            FROM message WHERE session_id IN (SELECT id FROM session_v2);
    """
    old, later = LOGS["opencode/subagent"].invocations[0]["session"], 10**7
    rows = [*turn(old, later, 11), session("new", later + 20, input=22), *turn("new", later + 21, 22)]
    run(database, NEW_TABLES + copy_all_but_the_subagent, rows)
    assert spend(database) == [*before, (11, None), (22, None)]


def test_an_undone_prompt_of_which_nothing_is_left_keeps_the_sum_from_being_exact(database, recorded):
    whole = spend(recorded("tui-undo-v1.19.6"))
    run(database, "DELETE FROM event WHERE type NOT LIKE 'message.removed%'")
    assert spend(database) == [*whole[:2], *whole[3:], (None, "partial")]


def test_a_child_session_whose_task_is_gone_is_no_earlier_prompts(database, recorded):
    first, with_subagent, last = LOGS["opencode/subagent"].invocations
    _, record, _ = logs.read(recorded("subagent"))
    prompt = record.invocation_id
    run(database, f"DELETE FROM message WHERE id = '{prompt}' OR json_extract(data, '$.parentID') = '{prompt}'")
    *prompts, stray = logs.read(database)
    assert [four(record.tokens) for record in prompts] == [four(first["billed"]), four(last["billed"])]
    assert stray.unprompted
    assert 0 < stray.tokens.input < with_subagent["billed"]["input"]


def test_a_prompt_that_a_newer_one_took_over_has_lost_nothing():
    records = logs.read(LOGS["opencode/tui-queued-model-v1.19.6"].home)
    assert [record.tokens_caveat for record in records] == [None, None, "partial", None, None]


def test_reading_a_database_at_rest_leaves_no_files_beside_it(database, recorded):
    before = spend(recorded("subagent"))
    run(database, "PRAGMA journal_mode = WAL")
    assert (spend(database), [*database.parent.iterdir()]) == (before, [database])
