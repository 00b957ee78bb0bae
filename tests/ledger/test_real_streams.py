"""Real streams through both kinds of block."""

import asyncio

import pytest
from corpus import PAIRS, RECORDINGS, as_sdk_passes_on, four
from spending import feed

from turnmeter.ledger import Ledger


@pytest.fixture(scope="module")
def in_memory():
    ledger = Ledger("sqlite://")
    yield ledger
    ledger.close()


async def stored(ledger, recording, *, is_async):
    """No async run yields to the ledger's threads, so it has read nothing of a session when its totals come."""
    tenant, records = f"{recording.name} {is_async}", []
    for stream in recording.streams:
        messages = map(as_sdk_passes_on, recording.messages(stream["file"]))
        block = ledger.track(recording.harness, tenant=tenant)
        if is_async:
            async with block as run:
                feed(run, messages)
        else:
            with block as run:
                feed(run, messages)
        records += run.records
    return records, ledger.statement(tenant)


def keyless(records):
    return [record.model_copy(update={"key": None}) for record in records]


def figures(record):
    rows = [(row.model, four(row.tokens), row.cost, row.groups) for row in record.models if row.tokens]
    sizes = record.requests, record.max_request_input, record.web_searches
    cost = None if record.cost_caveat else record.cost
    return record.invocation_id, record.tokens.total, cost, sorted(rows), sizes


@pytest.mark.parametrize("name", RECORDINGS)
def test_both_kinds_of_block_store_the_same_and_keep_a_meters_exact_figures(in_memory, name):
    recording = RECORDINGS[name]
    records, lines = asyncio.run(stored(in_memory, recording, is_async=False))
    async_records, async_lines = asyncio.run(stored(in_memory, recording, is_async=True))
    assert (keyless(async_records), async_lines) == (keyless(records), lines)
    if len(recording.streams) == 1 and not recording.streams[0]["resumed"]:
        exact = [figures(each) for each in records if each.tokens and not each.tokens_caveat]
        for record in recording.records("sdk"):
            if record.tokens and record.tokens.total and not record.tokens_caveat:
                assert figures(record) in exact


@pytest.mark.parametrize(("process", "caveat"), [(4, "partial"), (5, None)])
def test_a_log_gives_a_run_its_baseline_and_leaves_its_dropped_response_flagged(in_memory, process, caveat, tmp_path):
    pair = PAIRS["codex/exec-websocket-v0.177.4"]
    with in_memory.track("codex", tenant=f"dropped {process}", logs=pair.home_after(process, tmp_path)) as run:
        feed(run, pair.messages(f"stream.{process}.jsonl"))
    [record] = run.records
    answered = [request for request in pair.invocations[process - 1]["requests"] if request["completed"]]
    assert (record.tokens.input, record.tokens_caveat) == (sum(request["input"] for request in answered), caveat)
