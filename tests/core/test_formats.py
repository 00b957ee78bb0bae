"""What users store. Running this file writes the schemas again; the samples in `stored` never change."""

import json
import pickle
from functools import cache
from pathlib import Path

import jsonschema
import pytest
from corpus import RECORDINGS, as_sdk_passes_on
from helpers import metered, tokens

from turnmeter import InvocationUsage, Meter, MeterState, ModelUsage

STORED, DOCS = Path(__file__).parents[1] / "stored", Path(__file__).parents[2] / "docs"
SCHEMAS = {InvocationUsage: DOCS / "record.schema.json", MeterState: DOCS / "state.schema.json"}


def schema_of(model):
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema(mode="serialization")}


def published(model):
    return json.loads(SCHEMAS[model].read_text())


@cache
def validator_of(model):
    return jsonschema.Draft202012Validator(published(model))


@pytest.mark.parametrize("model", SCHEMAS)
def test_the_published_schema_has_not_drifted(model):
    assert published(model) == schema_of(model)


@pytest.mark.parametrize("name", RECORDINGS)
def test_what_is_written_validates_and_reads_back_equal(name):
    meter = Meter(RECORDINGS[name].harness)
    records = [record for line in RECORDINGS[name].lines() if (record := meter.feed(line))]
    for value in (*records, meter.state(), *meter.close()):
        validator_of(type(value)).validate(json.loads(value.model_dump_json()))
        assert type(value).model_validate_json(value.model_dump_json()) == value


def test_a_stored_record_opens_whole():
    counts = tokens(650, 212, 16695, 5779, 40, write_ephemeral_5m=1363, write_ephemeral_1h=4416)
    assert InvocationUsage.model_validate_json((STORED / "record.json").read_text()) == InvocationUsage(
        harness="claude",
        session_id="s",
        invocation_id="i2",
        outcome="cancelled",
        tokens=counts,
        cost=0.0139153,
        tokens_caveat="approximate",
        cost_caveat="shared",
        models=[ModelUsage(model="claude-haiku-4-5", tokens=counts, cost=0.0139153)],
        unprompted=True,
        parent_id="i1",
    )


@pytest.mark.parametrize(
    ("file", "name"), [("state-v1-claude.json", "claude/resume-one-shot"), ("state-v1-codex.json", "codex/exec-failed")]
)
def test_stored_state_opens_whole_and_continues_its_session(file, name):
    text, recording = (STORED / file).read_text(), RECORDINGS[name]
    state = MeterState.model_validate_json(text)
    assert state.model_dump(mode="json") == json.loads(text)
    last = recording.streams[-1]["file"]
    messages = map(as_sdk_passes_on, recording.messages(last))
    [record] = metered(recording.harness, *messages, state=state)
    *_, before, invocation = recording.invocations
    if recording.harness == "claude":
        assert (record.cost, record.models[0].cost, record.cost_caveat) == (
            invocation["cost"],
            invocation["cost"],
            None,
        )
    else:
        assert (record.tokens.input, record.tokens_caveat) == (
            before["billed"]["input"] + invocation["billed"]["input"],
            "shared",
        )


def test_state_of_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="format version 1, not 2"):
        MeterState.model_validate_json('{"version": 2, "harness": "claude", "sessions": []}')


@pytest.mark.parametrize("release", ["0.2.0", "0.3.0", "0.4.0"])
def test_what_a_release_stored_opens_whole(release):
    for model, file in ((InvocationUsage, f"record-{release}.json"), (MeterState, f"state-{release}.json")):
        text = (STORED / file).read_text()
        assert model.model_validate_json(text).model_dump(mode="json") == json.loads(text)


def test_what_0_3_0_pickled_opens_whole():
    record, state, total, [line] = pickle.loads((STORED / "pickled-0.3.0.pickle").read_bytes())
    assert record == InvocationUsage.model_validate_json((STORED / "record-0.3.0.json").read_text())
    assert state == MeterState.model_validate_json((STORED / "state-0.3.0.json").read_text())
    assert total.tokens == line.tokens == record.tokens


def test_what_0_1_0_stored_fits_the_published_schemas():
    for model, file in ((InvocationUsage, "record.json"), (MeterState, "state-v1-claude.json")):
        jsonschema.Draft202012Validator(published(model)).validate(json.loads((STORED / file).read_text()))


if __name__ == "__main__":
    for model, path in SCHEMAS.items():
        path.write_text(json.dumps(schema_of(model), indent=2) + "\n")
