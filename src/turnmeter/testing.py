"""Hypothesis strategies and a contract check, for those who write adapters."""

import copy
import json
import logging
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ._extras import needs_extra
from ._streams.meter import Meter, MeterState
from ._streams.registry import get_adapter, normalize
from ._values.records import InvocationUsage
from ._values.tokens import TokenUsage, UsageError, disjoint_tokens, four_counts, sum_tokens

with needs_extra("testing"):
    from hypothesis import strategies as st

__all__ = ["check_adapter", "running_totals", "token_usages"]

_NOT_COUNTS = (True, "7", [7], math.nan, -7, 2**63)
_BROKEN_LINE = '{"cut'
_NOT_COSTS = (None, True, "0.1", [0.1], math.nan, math.inf, -0.1)


@st.composite
def token_usages(draw: st.DrawFn, *, max_count: int = 10**9) -> TokenUsage:
    """Any valid usage, with each optional count absent, zero or more."""
    counts = st.integers(0, max_count)
    input, output = draw(counts), draw(counts)
    reasoning = draw(st.none() | st.integers(0, output))
    if draw(st.booleans()):
        return disjoint_tokens(input, output, None, None, reasoning)
    write = draw(counts)
    write_5m = draw(st.none() | st.integers(0, write))
    write_1h = draw(st.none() | st.integers(0, write - (write_5m or 0)))
    return disjoint_tokens(input, output, draw(counts), write, reasoning, write_5m, write_1h)


@st.composite
def running_totals(draw: st.DrawFn, *, faults: bool = True) -> list[tuple[object, float]]:
    """A session's costs from zero, as pairs of the total that was reported and the true cost of that step.

    With `faults`, some totals are junk, and some follow a reset that left them below the total before.
    """
    pairs: list[tuple[object, float]] = []
    total = 0  # in millionths of a dollar
    for step in draw(st.lists(st.integers(0, 10**7), max_size=20)):
        fault = None
        if faults:
            fault = draw(st.sampled_from((None, None, None, "junk", "reset")))
        if fault == "reset" and step < total:
            total = 0
        total += step
        reported: object = total / 10**6
        if fault == "junk":
            reported = draw(st.sampled_from(_NOT_COSTS))
        pairs.append((reported, step / 10**6))
    return pairs


def check_adapter(
    name: str,
    *,
    usages: Iterable[tuple[Mapping[str, Any], TokenUsage]] = (),
    streams: Iterable[Sequence[Mapping[str, Any]]] = (),
) -> None:
    """Check a registered adapter against the contract, and raise `AssertionError` at the first breach.

    `usages` pairs native usage objects with their right answers. Each of `streams` is the parsed output of one new
    session's process, with at least one invocation in it.
    """
    usages, streams = [*usages], [*streams]
    if not (usages or streams):
        raise ValueError("there is nothing to check: pass usages, streams or both")
    for other in ({}, {"unheard_of": 7}, "7", 7):
        _require(_attempt(name, other) is None, f"{other!r} is not usage, and must raise UsageError")
    for raw, expected in usages:
        _check_usage(name, raw, expected)
    for stream in streams:
        _check_stream(name, stream)


def _require(condition: bool, breach: str) -> None:
    if not condition:
        raise AssertionError(breach)


def _attempt(name: str, raw: object) -> TokenUsage | None:
    try:
        return normalize(name, raw)
    except UsageError:
        return None
    except Exception as error:
        raise AssertionError(f"{raw!r} must raise UsageError, not {error!r}") from error


def _with_each_count(value: Any, junk: object) -> Iterator[Any]:
    """Copies of `value`, each with one of its integers replaced."""
    if type(value) is int:
        yield junk
    elif isinstance(value, Mapping | list):
        for key in value if isinstance(value, Mapping) else range(len(value)):
            for replaced in _with_each_count(value[key], junk):
                changed: Any = copy.copy(value)
                changed[key] = replaced
                yield changed


def _check_usage(name: str, raw: Mapping[str, Any], expected: TokenUsage) -> None:
    given = copy.deepcopy(raw)
    got = normalize(name, given)
    _require(got == expected, f"{raw!r} gives {got!r}, not {expected!r}")
    _require(given == raw, f"normalize changed {raw!r}")
    for junk in _NOT_COUNTS:
        for damaged in _with_each_count(raw, junk):
            _require(_attempt(name, damaged) in (None, expected), f"{damaged!r} is counted, and must be refused")


def _check_stream(name: str, stream: Sequence[Mapping[str, Any]]) -> None:
    def replay(messages: Iterable[object]) -> tuple[list[InvocationUsage], MeterState]:
        records: list[InvocationUsage] = []
        meter = Meter(name, resumed=False, on_usage=records.append)
        for message in messages:
            meter.feed(message)
        meter.close()
        _require(not meter.pending(), "an invocation is still open after close()")
        return records, meter.state()

    if reader_class := get_adapter(name).reader:
        reader = reader_class(name, False, {})
        for message in stream:
            reader.read(message, None)  # a meter would hide what this raises
    records, state = replay(stream)
    _require(bool(records), "the stream gives no record")
    _require(replay(map(json.dumps, stream))[0] == records, "lines of JSON give other records than parsed messages")
    if replay(message for message in stream for _ in range(2))[0] != records:
        repeated = ((n, [*stream[:n], *stream[n - 1 :]]) for n in range(1, len(stream) + 1))
        culprit = next((f"line {n}" for n, messages in repeated if replay(messages)[0] != records), "each line")
        raise AssertionError(f"a message delivered twice changes the records ({culprit}): see `drops_repeats`")
    unknown = (each for message in stream for each in ({"unheard_of": 7}, {**message, "unheard_of": 7}))
    breach = "an unknown message or field changes the records: `read` must pass over {'unheard_of': 7}, and not raise"
    _require(replay(unknown)[0] == records, breach)
    _check_lost_lines(name, stream, records)
    _require(MeterState.model_validate_json(state.model_dump_json()) == state, "the state does not survive JSON")
    for record in records:
        _require(record.harness == name, f"{record!r} names another harness")
        _check_rows(record)


def _check_rows(record: InvocationUsage) -> None:
    if tokens := [row.tokens for row in record.models if row.tokens]:
        _require(sum_tokens(tokens) == record.tokens, f"the rows' tokens do not sum to {record!r}")
    if costs := [row.cost for row in record.models if row.cost is not None]:
        _require(abs(sum(costs) - (record.cost or 0)) < 1e-9, f"the rows' costs do not sum to {record!r}")


def _check_lost_lines(name: str, stream: Sequence[Mapping[str, Any]], sound: list[InvocationUsage]) -> None:
    """With any one line broken, a figure that has no caveat must be one that the sound stream gives."""
    tokens = [four_counts(record.tokens) for record in sound if record.tokens]
    costs = [record.cost for record in sound]
    logger = logging.getLogger("turnmeter")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        for lost in range(len(stream)):
            for record in Meter(name, resumed=False).read([*stream[:lost], _BROKEN_LINE, *stream[lost + 1 :]]):
                breach = f"with line {lost + 1} lost, a record has no caveat on"
                if record.tokens and not record.tokens_caveat:
                    counts = four_counts(record.tokens)
                    _require(counts in tokens, f"{breach} the tokens {counts}, and the whole stream gives {tokens}")
                if record.cost is not None and not record.cost_caveat:
                    _require(
                        record.cost in costs, f"{breach} the cost {record.cost}, and the whole stream gives {costs}"
                    )
    finally:
        logger.disabled = was_disabled
