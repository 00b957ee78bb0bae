"""The command's reports: groups, the table, CSV and the default folders."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys

import pytest
from corpus import LOGS, RECORDINGS
from helpers import spend, stored

HAIKU = "claude-haiku-4-5"  # $1 for a million tokens of input
ALL_LOGS = LOGS["claude/fork"].home.parents[2]


def on(day, dollars, model=HAIKU, **more):
    return spend(round(dollars * 1e6), model, startedAt=f"{day}T12:00:00Z", **more)


def groups(run, *args):
    return [*map(json.loads, run("--json", *args)[1].splitlines())]


def amounts(table):
    return [float(amount.replace(",", "")) for amount in re.findall(r"\$([\d.,]+)", table.partition("\n\n")[0])]


def test_weeks_are_named_by_their_monday_and_groups_combine(run):
    records = stored(on("2026-11-29", 1), on("2026-11-30", 2, "other"), on("2026-12-06", 4), on("2026-12-07", 8))
    weeks = [(each["week"], each["invocations"]) for each in groups(run, "--by", "week", records)]
    assert weeks == [("2026-11-23", 1), ("2026-11-30", 2), ("2026-12-07", 1)]
    both = [
        (each["month"], each["model"], each["tokens"]["input"]) for each in groups(run, "--by", "month,model", records)
    ]
    assert both == [("2026-11", HAIKU, 10**6), ("2026-11", "other", 2 * 10**6), ("2026-12", HAIKU, 12 * 10**6)]


@pytest.mark.parametrize("width", [80, 120])
@pytest.mark.parametrize("by", ["day", "week,harness", "month,model", "session", "project", "model", "day,session"])
def test_a_report_of_all_logs_fits_and_its_total_is_the_sum_of_its_rows(run, monkeypatch, by, width):
    monkeypatch.setenv("COLUMNS", str(width))
    status, table, _ = run("--by", by, ALL_LOGS)
    *rows, total = amounts(table)
    assert (status, round(sum(rows), 4)) == (0, total)
    assert total == pytest.approx(
        sum(each["charge"]["low"] for each in groups(run, "--by", "day", ALL_LOGS)), abs=0.005
    )
    assert max(map(len, table.splitlines())) <= width


def test_rows_of_logs_fit_and_are_in_order_of_time(run):
    table = run(ALL_LOGS)[1]
    times = re.findall(r"^\d{4}-\d\d-\d\d \d\d:\d\d", table, re.MULTILINE)
    assert times == sorted(times) != []
    assert max(map(len, table.splitlines())) <= 80


def test_a_sessions_row_has_its_whole_id_its_date_and_the_end_of_its_project(run):
    session = "0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000"
    record = on(
        "2026-03-02", 1234, sessionId=session, project="/home/user/src/a/long/way/down/api", tokensCaveat="partial"
    )
    row = run("--by", "session", stored(record))[1].splitlines()[1]
    assert re.fullmatch(rf"{session}  2026-03-0[23]  …\S*api +1\.2B +\$1,234\.00  >=", row)


def test_a_row_has_one_mark_and_the_legend_only_those_that_are_shown(run):
    records = stored(on("2026-03-01", 8), on("2026-03-03", 1), on("2026-03-03", 1, tokensCaveat="partial"))
    table, notes = run("--by", "day", records)[1].split("\n\n")
    assert [row.count(">=") for row in table.splitlines()] == [0, 0, 1, 0, 1]
    first, second = (row.count("█") for row in table.splitlines()[1:3])
    assert second == first // 4 > 0
    assert notes.splitlines()[0] == "$1.00 of the total is uncertain."
    assert [line[:2] for line in notes.splitlines() if not line[0].isalnum() and line[0] != "$"] == [">="]


def test_an_absent_figure_says_why(run):
    folder = RECORDINGS["codex/exec-resume"].folder
    out = run("--resumed", folder / "stream.2.jsonl")[1]
    assert out.splitlines()[1].endswith("-  ?")
    assert "?  a resumed session, with no earlier total" in out


def test_a_cost_that_is_not_split_by_model_is_in_a_row_with_no_name(run):
    rows = [{"model": model, "tokens": {"input": 1, "output": 0}} for model in "ab"]
    found = groups(run, "--by", "model", stored(spend(2, cost=3) | {"models": rows}))
    assert [(each["model"], each["charge"]["low"]) for each in found] == [("a", 0), ("b", 0), (None, 3)]


def test_csv_has_plain_numbers_and_no_formula(run):
    records = stored(on("2026-03-01", 0.000001, tokensCaveat="partial", sessionId="@x\n"), on("2026-03-01", 1, " =1+1"))
    unpriced, priced = csv.DictReader(run("--csv", "--by", "model", records)[1].splitlines())
    assert (unpriced["model"], unpriced["input"], unpriced["charge"]) == ("' =1+1", "1000000", "")
    assert (priced["charge"], priced["charge_caveat"], priced["tokens_caveat"]) == ("0.000001", "partial", "partial")
    assert [row["session"] for row in csv.DictReader(run("--csv", records)[1].splitlines())] == ["'@x\\n", ""]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_rates_come_from_a_file(run, encoding):
    rates = json.dumps({"mine": {"input": 3, "output": 0}}).encode(encoding)
    assert groups(run, "--by", "day", "--rates", rates, stored(on("2026-03-01", 2, "mine")))[0]["charge"]["low"] == 6


@pytest.mark.parametrize(
    ("rates", "cause"),
    [
        (b"{", "not JSON"),
        (b"[1]", "must map models"),
        (b'{"m": {"input": 1}}', "need `input`"),
        ("none", "No such file"),
    ],
)
def test_bad_rates_get_one_line(run, rates, cause):
    status, out, err = run("--rates", rates, stored(spend(1)))
    assert (status, out, err.count("\n"), cause in err) == (1, "", 1, True)


def at_a_terminal(home, **variables):
    ours, terminal = pty.openpty()
    environment = {"HOME": str(home), "TZ": "UTC", **variables}
    subprocess.run(
        [sys.executable, "-m", "turnmeter"], stdin=terminal, stdout=terminal, stderr=terminal, env=environment
    )
    printed = os.read(ours, 10_000).decode()
    os.close(ours)
    os.close(terminal)
    return printed


def test_alone_at_a_terminal_it_reports_the_default_folders_by_day(tmp_path):
    assert f"{tmp_path}/.claude, {tmp_path}/.codex" in at_a_terminal(tmp_path)
    shutil.copytree(LOGS["pi/resume"].home, tmp_path / ".pi" / "agent")
    plain = at_a_terminal(tmp_path, NO_COLOR="1")
    assert ("\x1b[1m" in at_a_terminal(tmp_path), "\x1b[1m" in plain) == (True, False)
    assert amounts(plain)[0] == round(sum(each["cost"] for each in LOGS["pi/resume"].invocations), 4)


def test_since_goes_by_a_files_lines_and_not_by_its_date(run, tmp_path):
    home = shutil.copytree(LOGS["claude/fork"].home, tmp_path / "home")
    for path in home.rglob("*"):
        os.utime(path, (0, 0))
    assert run("--json", "--since", "2026-01-01", home) == run("--json", home)
    assert run("--since", "2030-01-01", home) == (0, "", "turnmeter: no invocation in the logs since 2030-01-01\n")
