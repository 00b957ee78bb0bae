"""The promise, over simulated histories of each harness."""

import copy
import json
import logging
import math

import pytest
from corpus import COUNTS, RECORDINGS, flat
from hypothesis import given
from hypothesis import strategies as st
from simulators import histories, total
from simulators.acp import Acp, UnknownAgent
from simulators.by_request import BY_REQUEST
from simulators.claude import Claude
from simulators.codex import AppServer, Exec

from turnmeter import InvocationUsage, Meter, MeterState, UsageTotal

each_simulator = pytest.mark.parametrize("simulator", [Claude, AppServer, Exec, Acp, *BY_REQUEST])
REMOVED = object()
JUNK = [REMOVED, None, True, False, "junk", "\ud83d", [], [[7]], {}, math.nan, -7, 0, 2**62, 2**63, 10**400, 1e308]


def replay(simulator, history, *, times=1, only=None, with_state=True, stated=True):
    """Each record beside its bill."""
    pairs, state = [], None
    for process in history:
        meter = Meter(simulator.HARNESS, resumed=process.resumed if stated else None, state=state)
        mine = [sent for sent in process.sent if only is None or sent.session in (None, only)]
        for sent in (sent for sent in mine if sent.message):
            records = [record for _ in range(times) if (record := meter.feed(json.dumps(sent.message)))]
            assert len(records) == (sent.bill is not None), sent
            pairs += [(record, sent) for record in records]
        unfinished = {(record.session_id or "s0").partition("-")[0]: record for record in meter.close()}
        pairs += [(unfinished.pop(sent.session), sent) for sent in mine if not sent.message]
        assert not unfinished
        state = MeterState.model_validate_json(meter.state().model_dump_json()) if with_state else None
    return pairs


def errors(record, bill):
    """For each figure that is present, its caveat and how far each part of it is above the bill."""
    if record.tokens is not None:
        yield record.tokens_caveat, [flat(record.tokens)[name] - flat(bill.tokens)[name] for name in COUNTS]
    if record.cost is not None:
        yield record.cost_caveat, [round(record.cost - bill.cost, 9)]


def assert_true_of(record, bill):
    for caveat, above in errors(record, bill):
        if caveat in (None, "partial"):
            assert max(above) <= 0, record
        if caveat in (None, "shared"):
            assert min(above) >= 0, record


@pytest.mark.parametrize("simulator", [Claude, AppServer, Exec, Acp, UnknownAgent, *BY_REQUEST])
@given(data=st.data(), with_state=st.booleans(), stated=st.booleans())
def test_a_figure_is_exact_or_its_caveat_is_true(simulator, data, with_state, stated):
    history = data.draw(histories(simulator, faults=True))
    for record, sent in replay(simulator, history, with_state=with_state, stated=stated):
        assert record.tokens or record.tokens_caveat or not sent.bill.tokens.total
        assert_true_of(record, sent.bill)


@each_simulator
@given(data=st.data())
def test_a_gap_taints_what_it_touches_and_later_invocations_are_exact_again(simulator, data):
    [process] = data.draw(histories(simulator, faults=False, sessions=1, processes=1, epilogue=4))
    ends = [index for index, sent in enumerate(process.sent) if sent.bill]
    first = sum(sent.session is None for sent in process.sent)  # without its handshake, an agent stays unknown
    lost = data.draw(st.integers(first, ends[-5]))
    meter = Meter(simulator.HARNESS, resumed=False)
    for index, sent in enumerate(process.sent):
        record = meter.feed('{"cut' if index == lost else sent.message)
        if record and sent.bill:
            assert_true_of(record, sent.bill)
    assert (record.tokens, record.tokens_caveat, record.cost_caveat) == (sent.bill.tokens, None, None)
    assert not meter.total.tokens_exact


@each_simulator
@given(data=st.data())
def test_after_a_late_start_a_figure_is_exact_or_its_caveat_is_true(simulator, data):
    [process] = data.draw(histories(simulator, faults=False, sessions=1, processes=1))
    meter = Meter(simulator.HARNESS)
    for sent in process.sent[data.draw(st.integers(0, len(process.sent))) :]:
        record = meter.feed(sent.message)
        # A Codex subagent whose start was missed has no known root, so its own record has the root's share too.
        if record and sent.bill and (record.unprompted or record.session_id in (None, sent.session)):
            assert_true_of(record, sent.bill)


@each_simulator
@given(data=st.data())
def test_with_no_fault_the_records_sum_to_the_bill(simulator, data):
    pairs = replay(simulator, data.draw(histories(simulator, faults=False)))
    got, bills = UsageTotal.of(record for record, _ in pairs), [sent.bill for _, sent in pairs]
    assert (got.tokens, got.tokens_exact) == (total(bill.tokens for bill in bills), True)
    if bills[0].cost is not None:
        assert (got.cost, got.cost_exact) == (round(math.fsum(bill.cost for bill in bills), 10), True)


@pytest.mark.parametrize("simulator", [Claude, AppServer, Acp, *(each for each in BY_REQUEST if each.INTERLEAVES)])
@given(data=st.data())
def test_a_session_does_not_depend_on_its_neighbours(simulator, data):
    history = data.draw(histories(simulator, faults=True))
    among_others = [record for record, sent in replay(simulator, history) if sent.session == "s0"]
    assert among_others == [record for record, _ in replay(simulator, history, only="s0")]


@each_simulator
@given(data=st.data())
def test_a_message_delivered_twice_adds_nothing(simulator, data):
    history = data.draw(histories(simulator, faults=True))
    assert replay(simulator, history, times=2) == replay(simulator, history)


def paths(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (key,)
        yield from ((key, *rest) for rest in paths(value[key]))


def damaged(message, path, junk):
    message = parent = copy.deepcopy(message)
    for key in path[:-1]:
        parent = parent[key]
    if junk is REMOVED:
        del parent[path[-1]]
    else:
        parent[path[-1]] = junk
    return message


def feed_all(harness, messages):
    """What each message returns. Every record, the total and the state must survive JSON."""
    meter = Meter(harness, resumed=False)
    records = [meter.feed(message) for message in messages]
    for record in filter(None, [*records, *meter.pending(), *meter.close()]):
        assert InvocationUsage.model_validate_json(record.model_dump_json()) == record
    assert UsageTotal.model_validate_json(meter.total.model_dump_json()) == meter.total
    assert MeterState.model_validate_json(meter.state().model_dump_json()) == meter.state()
    return records


@each_simulator
@given(data=st.data())
def test_later_invocations_are_exact_again_after_junk(simulator, data):
    [process] = data.draw(histories(simulator, faults=False, sessions=1, processes=1, epilogue=3))
    messages = [sent.message for sent in process.sent]
    ends = [index for index, sent in enumerate(process.sent) if sent.bill]
    # Not the handshake: nothing later says which agent this is.
    first = sum(sent.session is None for sent in process.sent)
    spots = [(index, path) for index in range(first, ends[-4] + 1) for path in paths(messages[index])]
    random = data.draw(st.randoms(use_true_random=True))
    for index, path in random.sample(spots, min(len(spots), 12)):
        junk = random.choice(JUNK)
        last = feed_all(
            simulator.HARNESS, [*messages[:index], damaged(messages[index], path, junk), *messages[index + 1 :]]
        )[-1]
        bill = process.sent[-1].bill
        got = (last.tokens, last.tokens_caveat, last.cost, last.cost_caveat)
        assert got == (bill.tokens, None, bill.cost, None), (index, path, junk)


@given(random=st.randoms(use_true_random=True))
def test_junk_in_real_messages_trips_no_reader(random, caplog):
    recording = RECORDINGS[random.choice(sorted(RECORDINGS))]
    messages = recording.messages()
    for index in random.choices(range(len(messages)), k=len(messages) * 2):
        if spots := [*paths(messages[index])]:
            messages[index] = damaged(messages[index], random.choice(spots), random.choice(JUNK))
    caplog.clear()
    with caplog.at_level(logging.WARNING):
        feed_all(recording.harness, messages)
    # A reader raises LookupError itself, for a message that names no session. Any other error would lose a record.
    assert all("(LookupError)" in line for line in caplog.messages if "unreadable" in line)
