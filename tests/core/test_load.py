import gc
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest
from big_logs import SOURCES, write_logs
from corpus import LOGS, RECORDINGS
from simulators.renderers import OpenCode
from traffic import INTERLEAVING, SECRET, TRAFFIC, WITH_COST, play

from turnmeter import CacheUsage, InvocationUsage, Meter, MeterState, TokenUsage, UsageTotal

each_harness = pytest.mark.parametrize("harness", TRAFFIC)


def sizes(quick, for_a_release):
    return pytest.mark.parametrize("size", [quick, pytest.param(for_a_release, marks=pytest.mark.release)])


def blocks():
    gc.collect()
    return sys.getallocatedblocks()


@pytest.mark.parametrize("harness", INTERLEAVING)
def test_eight_threads_lose_and_double_nothing(harness):
    records = []
    meter = Meter(harness, resumed=False, on_usage=records.append)

    def work(name):
        session = TRAFFIC[harness](name)
        for _ in range(10):
            play(meter, session, 50)
            meter.pending(), meter.state(), meter.total

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            [*pool.map(work, "abcdefgh")]
    finally:
        sys.setswitchinterval(interval)
    assert len(records) == meter.total.invocations == meter.total.tokens.input == 8 * 499
    assert meter.total.tokens_exact
    assert (meter.total.cost, meter.total.cost_exact) == ((39.92, True) if harness in WITH_COST else (None, False))


@each_harness
@sizes(4000, 300_000)
def test_memory_is_flat_over_one_session_and_its_cost_does_not_drift(harness, size):
    meter, session = Meter(harness, resumed=False), TRAFFIC[harness]("s")
    play(meter, session, 2001)
    before = blocks()
    play(meter, session, size - 2000)
    assert blocks() - before < 1000
    assert (meter.total.tokens.input, meter.total.tokens_exact) == (size, True)
    assert meter.total.cost == (size / 100 if harness in WITH_COST else None)


CLOSINGS = {
    "codex": lambda name: [{"method": "thread/closed", "params": {"threadId": name}}],
    "acp": lambda name: [{"id": 1, "method": "session/close", "params": {"sessionId": name}}, {"id": 1, "result": {}}],
}


@pytest.mark.parametrize(("harness", "closed"), [*((name, False) for name in TRAFFIC), ("codex", True), ("acp", True)])
@sizes(3000, 50_000)
def test_memory_is_flat_over_sessions_that_are_closed_or_forgotten(harness, closed, size):
    meter = Meter(harness, resumed=False)
    for n in range(size):
        if n == 2000:
            before = blocks()
        play(meter, TRAFFIC[harness](f"s{n}"), 2)
        for message in CLOSINGS[harness](f"s{n}") if closed else ():
            meter.feed(message)
        if not closed:
            meter.forget(f"s{n}")
    assert blocks() - before < 1000
    assert meter.total.tokens.input == size


@pytest.mark.load
def test_a_million_costs_sum_with_no_drift():
    assert UsageTotal.of([InvocationUsage(harness="x", cost=0.0123456789)] * 1_000_000).cost == 12345.6789


@each_harness
def test_the_meter_keeps_no_message_text(harness):
    meter, session = Meter(harness), TRAFFIC[harness]("s")
    play(meter, session, 3)
    for message in next(session)[:-1]:
        meter.feed(message)
    seen, unvisited = set(), [meter]
    while unvisited:
        item = unvisited.pop()
        assert not (isinstance(item, str) and SECRET in item)
        if id(item) not in seen and not callable(item):
            seen.add(id(item))
            unvisited += [*gc.get_referents(item), *(item if isinstance(item, dict) else ())]
    assert meter.pending()


@sizes(2**21, 2**30)
def test_the_command_streams_a_large_file_in_little_memory(tmp_path, size):
    stream, session, invocations = tmp_path / "big.jsonl", TRAFFIC["claude"]("s"), 0
    filler = (next(line for line in RECORDINGS["claude/partial-messages"].lines() if "text_delta" in line) + "\n") * 50
    with stream.open("w") as file:
        file.write(json.dumps(next(session)[0]) + "\n")
        while file.tell() < size:
            file.write(filler + "".join(json.dumps(message) + "\n" for message in next(session)))
            invocations += 1
    # ru_maxrss would count this process too, which the child starts as a copy of.
    script = "import sys, turnmeter.cli as c; c.main(sys.argv[1:]); print(open('/proc/self/status').read())"
    output = subprocess.check_output([sys.executable, "-c", script, "--fresh", stream], text=True).splitlines()
    stream.unlink()
    assert next(line for line in output if "total" in line).split()[-1] == f"${invocations / 100:,.4f}"
    assert int(next(line for line in output if line.startswith("VmHWM")).split()[1]) < 100_000


KILLED_AT_A_LINE = """
import os, signal, sys, turnmeter.cli
lines = int(sys.argv.pop(1))
def trace(frame, event, arg):
    global lines
    lines -= event == "line"
    if lines < 0:
        os.kill(os.getpid(), signal.SIGKILL)
    return trace if frame.f_code is turnmeter.cli._state._replace.__code__ else None
sys.settrace(trace)
turnmeter.cli.main()
"""


@pytest.mark.load
def test_a_kill_at_any_line_of_a_save_leaves_the_old_state_or_the_new(tmp_path):
    state, found = tmp_path / "state.json", set()
    for line in count():
        state.write_text(Meter("claude").state().model_dump_json())
        command = [sys.executable, "-c", KILLED_AT_A_LINE, str(line), "--state", state]
        if subprocess.run([*command, RECORDINGS["claude/plain"].folder / "stream.jsonl"]).returncode == 0:
            break
        found.add(len(MeterState.model_validate_json(state.read_text()).sessions))
    assert found == {0, 1}


def test_memory_is_flat_over_codex_subagents():
    meter, parent = Meter("codex"), TRAFFIC["codex"]("s")
    for n in range(4000):
        if n == 2000:
            before = blocks()
        started, *rest = next(parent)
        turn = {"threadId": f"c{n}", "turn": {"id": f"t{n}", "rootTurnId": f"s-{n}"}}
        for message in (
            started,
            {"method": "turn/started", "params": turn},
            {"method": "turn/completed", "params": turn},
            *rest,
        ):
            meter.feed(message)
    assert blocks() - before < 1000


READ_LOGS = """
import sys, turnmeter.logs
print(sum(not record.unprompted for record in turnmeter.logs.read(sys.argv[1])))
print(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1])
"""


@pytest.mark.parametrize("harness", SOURCES)
@sizes(10**6, 2 * 10**9)
def test_large_logs_are_read_in_little_memory(harness, tmp_path, size):
    home = tmp_path / "home"
    try:
        sessions = write_logs(home, harness, size)
        records, kilobytes = map(int, subprocess.check_output([sys.executable, "-c", READ_LOGS, home]).split())
    finally:
        shutil.rmtree(home)
    assert records == sessions * len(LOGS[SOURCES[harness]].invocations)
    assert kilobytes < 200_000


def test_memory_is_flat_over_opencodes_child_sessions():
    meter, parent = Meter("opencode"), OpenCode("s")
    one_token = parent.billable(TokenUsage(input=1, output=0, cache=CacheUsage()))
    for n in range(4000):
        if n == 2000:
            before = blocks()
        child = OpenCode(f"c{n}")
        work = [child.event("session.created", info={"parentID": "s"}), *child.start(), *child.request(one_token, 0.01)]
        for message in (*parent.start(), *parent.request(one_token, 0.01), *work, *child.end(), *parent.end()):
            meter.feed(message)
    assert blocks() - before < 1000
    assert (meter.total.invocations, meter.total.tokens.input, meter.total.tokens_exact) == (4000, 8000, True)
