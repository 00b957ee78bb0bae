"""The command's reports: groups, the table, CSV and the default folders."""

import csv
import json
import os
import pty
import re
import shutil
import subprocess
import sys
from datetime import date, datetime

import pytest
from corpus import LOGS, RECORDINGS
from helpers import spend, stored
from log_lines import answered, asked, write

from turnmeter.logs._formats import FORMATS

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


def test_a_sessions_row_has_its_whole_id_its_date_its_harness_and_the_end_of_its_project(run, monkeypatch):
    session = "0199aaaa-bbbb-7ccc-8ddd-eeeeffff0000"
    record = on(
        "2026-03-02", 1234, sessionId=session, project="/home/user/src/a/long/way/down/api", tokensCaveat="partial"
    )
    row = run("--by", "session", stored(record))[1].splitlines()[1]
    assert re.fullmatch(rf"{session}  03-0[23]  h +…\S*api +\$1,234\.00  >=", row)
    monkeypatch.setenv("COLUMNS", "120")
    row = run("--by", "session", stored(record))[1].splitlines()[1]
    assert re.fullmatch(rf"{session}  2026-03-0[23]  h +\S*down/api +1\.2B +\$1,234\.00  >=", row)


def test_totals_can_be_sorted_by_cost(run):
    costs = {"a": 2, "b": 5, "c": 3}
    records = [on("2026-03-02", dollars, sessionId=name) for name, dollars in costs.items()]
    history = stored(on("2026-03-01", 9, "unlisted", sessionId="d"), *records)
    assert [each["session"] for each in groups(run, "--by", "session", "--sort", "cost", history)] == [*"bcad"]


def test_the_uncertain_part_of_a_total_is_told_by_its_direction(run):
    caveats = {None: 8, "partial": 4, "shared": 2, "approximate": 1}
    records = stored(*(on("2026-03-01", dollars, tokensCaveat=caveat) for caveat, dollars in caveats.items()))
    assert (
        "Of the total, $4.00 may be too low, $2.00 too high and $1.00 off either way." in run("--by", "day", records)[1]
    )


def test_todays_list_is_not_suggested_for_a_local_model(run):
    local, hosted = (run(stored(spend(1, model)))[1] for model in ("ollama/qwen3:8b", "brand-new"))
    assert ("--rates" in local, "--online" in local, "--online" in hosted) == (True, False, True)


def test_a_markup_multiplies_the_charge(run):
    [row] = groups(run, "--by", "day", "--markup", "1.5", stored(on("2026-03-01", 2), on("2026-03-01", 0, cost=4)))
    assert row["charge"]["low"] == 9


@pytest.fixture
def days_ago(monkeypatch):
    """Holds the command's today at 31 March."""

    class Day(date):
        @classmethod
        def today(cls):
            return date(2026, 3, 31)

    for module in ("_options", "_remarks"):
        monkeypatch.setattr(f"turnmeter.cli.{module}.date", Day)
    return lambda days: datetime(2026, 3, 31 - days, 12).astimezone().isoformat()


@pytest.mark.parametrize(
    ("dates", "days"),
    [
        (["--since", "today"], 1),
        (["--since", "yesterday"], 2),
        (["--since", "yesterday", "--until", "yesterday"], 1),
        (["--since", "7d"], 7),
    ],
)
def test_days_may_be_counted_back_from_today(run, days_ago, dates, days):
    records = stored(*(spend(1, startedAt=days_ago(ago)) for ago in range(10)))
    assert len(groups(run, "--by", "day", *dates, records)) == days


@pytest.mark.parametrize(
    ("age", "settings", "options", "is_advised"),
    [
        (28, {}, [], True),
        (3, {}, [], False),
        (3, {}, ["--since", "60d"], True),
        (28, {}, ["--since", "30d"], False),
        (28, {"cleanupPeriodDays": 3650}, [], False),
        (28, {}, [stored(spend(1))], False),
        (28, {}, ["--csv"], False),
    ],
)
def test_a_report_that_reaches_deleted_logs_says_how_to_keep_them(
    run, days_ago, tmp_path, monkeypatch, age, settings, options, is_advised
):
    monkeypatch.setenv("HOME", str(tmp_path))
    lines = [asked(0), answered(1, 10, 1)]
    write(tmp_path / ".claude/projects/p/s1.jsonl", [line | {"timestamp": days_ago(age)} for line in lines])
    write(tmp_path / ".claude/settings.json", [settings])
    status, out, _ = run("--logs", "--by", "day", *options)
    assert (status, "after 30 days: raise cleanupPeriodDays" in out) == (0, is_advised)


@pytest.mark.parametrize("variable", [name for format in FORMATS for name in format.variables])
def test_a_variable_that_names_no_folder_is_named(run, variable, tmp_path, monkeypatch):
    monkeypatch.setenv(variable, f"{tmp_path}/a,{tmp_path}/b")
    assert re.search(f"by {variable} they are in .*It takes one path", run("--logs")[2])
    for folder, fault in [("typo", "does not exist"), ("empty", "(holds none|does not exist)")]:
        (tmp_path / "empty").mkdir(exist_ok=True)
        monkeypatch.setenv(variable, str(tmp_path / folder))
        assert re.search(f"by {variable} they are in .*, which {fault}\n", run("--logs")[2])


@pytest.mark.parametrize("folder", [".", "..", "projects"])
def test_a_variable_may_name_a_folder_inside_or_around_a_home(run, folder, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(LOGS["claude/fork"].home / folder))
    assert run("--logs", "--no-cache")[::2] == (0, "")


def test_under_cron_the_error_for_empty_input_names_the_option():
    done = subprocess.run([sys.executable, "-m", "turnmeter"], stdin=subprocess.DEVNULL, capture_output=True)
    assert (done.returncode, b"add --logs --by day" in done.stderr) == (1, True)


def test_another_tools_subcommand_is_told_its_option_unless_it_is_a_file(run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit):
        run("monthly")
    assert capsys.readouterr().err.endswith("use --by month\n")
    (tmp_path / "monthly").write_bytes(stored(spend(5)))
    assert run("monthly")[0] == 0


def test_a_row_has_one_mark_and_the_legend_only_those_that_are_shown(run):
    records = stored(on("2026-03-01", 8), on("2026-03-03", 1), on("2026-03-03", 1, tokensCaveat="partial"))
    table, notes = run("--by", "day", records)[1].split("\n\n")
    assert [row.count(">=") for row in table.splitlines()] == [0, 0, 1, 0, 1]
    first, second = (row.count("█") for row in table.splitlines()[1:3])
    assert second == first // 4 > 0
    assert notes.splitlines()[0] == "Of the total, $1.00 may be too low."
    assert [line[:2] for line in notes.splitlines() if not line[0].isalnum()] == [">="]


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
