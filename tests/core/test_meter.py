import json
from functools import partial
from uuid import UUID

import pytest
from corpus import RECORDINGS
from helpers import metered, of_cost

from turnmeter import Adapter, Meter, Reader, UsageError, UsageTotal, get_adapter, register_adapter

HARNESSES = sorted({recording.harness for recording in RECORDINGS.values()})


def result(cost, session="s"):
    return {"type": "result", "session_id": session, "total_cost_usd": cost}


def init(session="s"):
    return {"type": "system", "subtype": "init", "session_id": session, "claude_code_version": "2.1.358"}


@pytest.mark.parametrize(
    "encode",
    [
        json.dumps,
        lambda message: json.dumps(message).encode(),
        lambda message: f"\N{BYTE ORDER MARK}{json.dumps(message)}\r\n".encode(),
        lambda message: json.dumps({**message, "result": "half an emoji: \ud83d"}),
        lambda message: json.dumps({**message, "result": "\ud83d"}, ensure_ascii=False),
        lambda message: json.dumps({**message, "result": "caf\xe9"}, ensure_ascii=False).encode("latin-1"),
    ],
)
def test_a_line_is_as_good_as_its_message(encode):
    assert of_cost(metered("claude", encode(result(0.1)), resumed=False)) == [(0.1, None)]


@pytest.mark.parametrize("harness", HARNESSES)
def test_what_is_no_message_is_passed_over_and_warned_of_only_if_nothing_else_came(harness, caplog):
    noise = [
        "",
        "\n",
        "INFO {ready}",
        "[12:00] up",
        "{level: 3}",
        "7",
        "null",
        b"\xff\xfe",
        None,
        7,
        object(),
        {"a": 1},
    ]
    sound = next(recording for recording in RECORDINGS.values() if recording.harness == harness).lines()
    assert (metered(harness, *noise, *sound), caplog.messages) == (metered(harness, *sound), [])
    assert metered(harness, *noise) == []
    assert caplog.messages == [f"{harness}: none of the input was understood as this harness's output"]


@pytest.mark.parametrize("encode", [list, json.dumps])
def test_a_line_may_end_several_invocations_and_each_is_returned_once(encode):
    delivered = []
    meter = Meter("claude", resumed=False, on_usage=delivered.append)
    assert meter.feed(encode([])) is None
    first = meter.feed(encode([result(total) for total in (1, 3, 6, 10)]))
    assert (of_cost(delivered), meter.total.cost) == ([(1, None), (2, None), (3, None), (4, None)], 10)
    assert [first, meter.feed('{"type":"user"}'), meter.feed({}), *meter.close()] == delivered
    assert (meter.feed({}), meter.close()) == (None, [])


@pytest.mark.parametrize("broken", ['{"type":"result","result":"a secret', '{"a":' * 100_000, "{"], ids=len)
def test_a_broken_line_may_have_been_a_total(broken, caplog):
    records = metered("claude", broken, result(0.1), result(0.3), broken, result(0.6), result(1.0), resumed=False)
    assert of_cost(records) == [(0.1, "approximate"), (0.2, None), (0.3, "approximate"), (0.4, None)]
    assert caplog.messages == ["claude: unreadable message (broken JSON) passed over"] * 2


def test_a_reader_that_raises_does_not_take_the_agent_down(own_adapters, caplog):
    class Fragile(Reader):
        def read(self, message, session_id):
            self.account("s").observe_cost(message["cost"])
            return self.account("s").end()

    register_adapter(Adapter("fragile", lambda raw: None, Fragile))
    records = metered("fragile", {"cost": 1}, {"secret": 2}, {"cost": 3}, resumed=False)
    assert of_cost(records) == [(1, None), (2, "approximate")]
    assert caplog.messages == ["fragile: unreadable message (KeyError) passed over"]


def test_on_usage_runs_after_the_meter_has_moved_on_and_outside_its_lock():
    def on_usage(record):
        raise RuntimeError(meter.total.cost)

    meter = Meter("claude", resumed=False, on_usage=on_usage)
    for total in (0.1, 0.3):
        with pytest.raises(RuntimeError, match=str(total)):
            meter.feed(result(total))


def test_close_delivers_every_record_even_if_on_usage_raises():
    def on_usage(record):
        delivered.append(record.session_id)
        raise RuntimeError

    delivered, meter = [], Meter("claude", on_usage=on_usage)
    meter.feed(init("a"))
    meter.feed(init("b"))
    with pytest.raises(RuntimeError):
        meter.close()
    assert delivered == ["a", "b"]


def test_pending_close_and_going_on():
    meter = Meter("claude", resumed=False)
    meter.feed(init("a"))
    meter.feed(init("b"))
    pending = meter.pending()
    assert [(record.session_id, record.outcome) for record in pending] == [("a", "unfinished"), ("b", "unfinished")]
    assert meter.total == UsageTotal()
    assert [record.session_id for record in meter.close()] == ["a", "b"]
    assert (meter.close(), meter.pending()) == ([], [])
    assert of_cost([meter.feed(result(0.1, "a"))]) == [(0.1, "shared")]
    assert (meter.total.invocations, meter.total.cost, meter.total.cost_exact) == (3, 0.1, False)


def test_state_treats_open_invocations_as_unfinished_and_changes_nothing():
    first = RECORDINGS["codex/exec-resume"]
    meter = Meter("codex", resumed=False)
    *before, end = first.messages()
    for message in before:
        meter.feed(message)
    [later] = metered("codex", *first.messages("stream.2.jsonl"), state=meter.state())
    assert (later.tokens_caveat, meter.feed(end).tokens_caveat) == ("shared", None)


def test_forget_drops_a_session_and_returns_what_was_open_in_it():
    records = []
    earlier = Meter("claude")
    earlier.feed(result(0.1, "saved"))
    meter = Meter("claude", state=earlier.state(), on_usage=records.append)
    meter.feed(init("open"))
    assert meter.state().sessions.keys() == {"saved", "open"}
    assert (meter.forget("saved"), meter.forget("unknown")) == (None, None)
    assert [meter.forget("open")] == records != [None]
    assert (meter.state().sessions, meter.total.invocations) == ({}, 1)


def test_start_overrides_the_flag():
    meter = Meter("claude", resumed=True)
    meter.start("new", resumed=False)
    records = [meter.feed(result(0.1, "new")), meter.feed(result(0.1, "other"))]
    assert of_cost(records) == [(0.1, None), (None, "baseline_unknown")]


def test_end_needs_a_session_only_where_several_could_be_meant():
    records = []
    meter = Meter("codex", on_usage=records.append)
    meter.start("a", resumed=False)
    assert meter.end("failed").session_id == "a"
    meter.start("b", resumed=False)
    with pytest.raises(TypeError, match="session_id"):
        meter.end("failed")
    meter.feed({"method": "turn/started", "params": {"threadId": "b", "turn": {"id": "t"}}})
    assert meter.end("cancelled").model_dump(include={"session_id", "invocation_id", "outcome", "tokens_caveat"}) == {
        "sessionId": "b",
        "invocationId": "t",
        "outcome": "cancelled",
        "tokensCaveat": "partial",
    }
    assert len(records) == meter.total.invocations == 2


def test_a_meter_needs_a_harness_and_state_that_fits():
    with pytest.raises(UsageError, match="SessionAccount"):
        Meter("openai")
    with pytest.raises(UsageError, match="saved by a 'codex' meter"):
        Meter("claude", state=Meter("codex").state())
    with pytest.raises(TypeError, match="model_validate_json"):
        Meter("claude", state="{}")


def test_a_broken_line_flags_only_the_first_session_that_follows():
    records = metered("claude", "{", result(1, "a"), result(1, "b"), resumed=False)
    assert of_cost(records) == [(1, "approximate"), (1, None)]


def test_end_with_no_session_at_all():
    assert Meter("acp").end("failed").session_id is None


@pytest.mark.parametrize("name", RECORDINGS)
def test_only_its_own_adapter_recognizes_a_stream_and_it_does_so_by_the_first_record(name):
    recording = RECORDINGS[name]
    messages, first_end = recording.messages(), min(recording.invocations[0]["ends"], default=0) or None
    claimants = {harness for harness in HARNESSES if any(map(get_adapter(harness).reader.recognizes, messages))}
    assert claimants == ({"kilo", "opencode"} if recording.harness == "kilo" else {recording.harness})
    assert any(map(get_adapter(recording.harness).reader.recognizes, messages[:first_end]))


@pytest.mark.parametrize("log", [{"type": "system"}, {"type": "result"}, {"total_cost_usd": 1}, {"method": 7}])
def test_no_adapter_recognizes_a_json_log_line(log):
    assert not any(get_adapter(harness).reader.recognizes(log) for harness in HARNESSES)


WHOLE = {
    "text": lambda lines: "\n".join(lines),
    "bytes with a mark and CRLF": lambda lines: "\r\n\r\n".join(lines).encode("utf-8-sig"),
    "lines": iter,
    "lines of bytes": lambda lines: [f"{line}\n".encode() for line in lines],
    "messages": lambda lines: map(json.loads, lines),
    "server-sent events": lambda lines: "".join(f"event: message\ndata: {line}\n\n" for line in lines),
    "pretty documents": lambda lines: "\n".join(json.dumps(json.loads(line), indent=2) for line in lines),
    "an array": lambda lines: json.dumps([*map(json.loads, lines)], indent=2).splitlines(),
    "whole floats": lambda lines: [json.loads(line, parse_int=float) for line in lines],
}


@pytest.mark.parametrize("form", WHOLE)
@pytest.mark.parametrize(
    "name",
    [
        *("claude/subagent-background-stopped", "codex/app-subagent-outlives", "acp/claude-v2-background"),
        *("opencode/server-queued", "copilot/queued", "pi/rpc-queued", "gemini-cli/json-roles", "qwen/error"),
    ],
)
def test_read_takes_a_whole_output_in_any_form(name, form):
    recording = RECORDINGS[name]
    records = Meter(recording.harness, resumed=False).read(WHOLE[form](recording.lines()))
    assert [*records] == recording.records()


def test_read_says_what_to_pass_in_place_of_a_path(tmp_path):
    with pytest.raises(TypeError, match="open file"):
        next(Meter("claude").read(tmp_path))


def test_read_takes_one_message_and_a_document_that_is_cut_off_is_a_gap():
    assert of_cost(Meter("claude", resumed=False).read(result(1))) == [(1, None)]
    cut_off = json.dumps(result(1), indent=2)[:-9]
    assert of_cost(Meter("claude", resumed=False).read(f"{cut_off}\n{json.dumps(result(3))}")) == [(3, "approximate")]


@pytest.mark.parametrize("lost", ['{"type":"res', 'sult","usage":{"input_tokens":1}}'])
def test_a_gap_taints_the_total_and_every_saved_baseline(lost):
    earlier = Meter("codex", resumed=False)
    for line in RECORDINGS["codex/exec-resume"].lines():
        earlier.feed(line)
    meter = Meter("codex", state=earlier.state())
    meter.feed(lost)
    assert (meter.total.tokens_exact, meter.total.cost_exact) == (False, False)
    [later] = metered("codex", *RECORDINGS["codex/exec-resume"].lines("stream.2.jsonl"), state=meter.state())
    assert later.tokens_caveat == "approximate"


def test_the_callers_mistakes_are_type_errors_at_once():
    async def store(record):
        raise NotImplementedError

    class Store:
        __call__ = store

    meter, session = Meter("codex"), UUID(int=1)
    mistakes = [
        *(partial(Meter, "claude", on_usage=callback) for callback in (store, partial(store), Store())),
        partial(Meter, "claude", model=7),
        partial(meter.feed, {}, session_id=session),
        partial(meter.feed, {}, model=7),
        partial(meter.start, session, resumed=False),
        partial(meter.end, "failed", session_id=session),
        partial(meter.forget, session),
    ]
    for mistake in mistakes:
        with pytest.raises(TypeError, match=r"async|must be a str"):
            mistake()


def test_the_callers_model_names_what_the_source_leaves_unnamed_but_no_subagent():
    def rows(name, *, first_model=None):
        meter = Meter(RECORDINGS[name].harness, resumed=False, model="asked")
        records = []
        for line in RECORDINGS[name].lines():
            records += filter(None, [meter.feed(line, model=None if records else first_model)])
        return [[row.model for row in record.models] for record in records]

    assert rows("codex/app-subagent-v1-v0.144.4", first_model="first") == [["first"], ["asked", "gpt-5.5"]]
    assert sorted(rows("codex/app-subagent-forked-v0.160.0")[1]) == ["", "asked"]
    assert rows("acp/qwen-subagent") == [["asked"], [], ["asked"]]
    assert rows("claude/plain") == [["claude-sonnet-4-6"]] * 3


def test_pretty_printed_documents_are_read_one_by_one():
    text = "".join(json.dumps([{**result(cost), "result": "} ]"}], indent=2) + "\n" for cost in (1, 3))
    assert of_cost(Meter("claude", resumed=False).read(text)) == [(1, None), (2, None)]


def test_end_takes_the_session_that_is_named():
    meter = Meter("claude")
    for session in "a", "b":
        meter.feed(init(session))
    assert meter.end("failed", session_id="a").session_id == "a"


@pytest.mark.parametrize("prefix", ["Syncing... ", "2026-01-01T00:00:00Z ", "\x1b[2K[3/9] "])
def test_a_message_with_text_in_front_of_it_is_read(prefix):
    lines = RECORDINGS["claude/subagent"].lines()
    assert metered("claude", *(prefix + line for line in lines)) == metered("claude", *lines)


@pytest.mark.parametrize(
    "line", ['warn: {"type": "result", "usa', 'x": 1, "y": {"type": "result"}', 'a {"b": 1} {"c": 2}']
)
def test_a_part_of_a_message_among_other_text_is_a_gap(line):
    meter = Meter("claude", resumed=False)
    assert [*meter.read([*RECORDINGS["claude/plain"].lines(), line])]
    assert not meter.total.tokens_exact


@pytest.mark.parametrize("line", ["no JSON", '{"unheard_of": 1}', '{"type":"user"}', '{"type":"conversation_reset"}'])
def test_input_that_gave_no_record_is_no_exact_total(line):
    meter = Meter("claude")
    assert (meter.close(), meter.total.tokens_exact) == ([], True)
    assert ([*meter.read([line])], meter.total.tokens_exact, meter.total.cost_exact) == ([], False, False)


@pytest.mark.parametrize("name", ["claude/plain", "acp/gemini-tools", "qwen/tool-loop", "gemini-cli/stream-router"])
def test_the_callers_word_does_not_stand_in_for_a_result_that_has_the_figures(name):
    recording = RECORDINGS[name]
    meter = Meter(recording.harness, resumed=False)
    meter.feed(recording.messages()[: recording.invocations[0]["ends"][0] - 1])
    assert meter.end("completed", whole=True).tokens_caveat == "partial"


def test_a_baseline_that_has_no_session_to_be_saved_under_is_warned_of_once(caplog):
    meter = Meter("claude", resumed=False)
    meter.feed({"type": "result", "total_cost_usd": 1})
    assert meter.state().sessions == meter.state().sessions == {}
    assert caplog.messages == ["claude: the state leaves out a session with no id: pass session_id="]
