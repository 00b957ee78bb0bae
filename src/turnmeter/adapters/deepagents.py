"""Deep Agents: what `stream` or `astream` yields in the mode `updates`, as tuples or dicts. Seen to 0.7.32.

A run starts with the update of a `before_agent` node. Each request is an `ai` message in an update of the node `model`,
and a subagent's come only with `subgraphs=True`. Other nodes and modes repeat old messages. There is no cost.
A summary's request is in no part. Its sign is a `_summarization_event`, or in 0.3.12 the summary's own message.

No part ends a run or names its thread. The `StateSnapshot` of `get_state()` does both, and so does `Meter.end`.
"""

import re
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, InvocationUsage, Outcome, get_adapter
from turnmeter.apis.anthropic import outside_the_top_level, searches_in, service_tier
from turnmeter.kit import Fields, Recent, RequestAccount, RequestReader, dig, fields, items, readable, text

__all__: list[str] = []

normalize = get_adapter("langchain").normalize

_REFUSAL = re.compile(r"""\w+\(['"](?:Error code: )?[45]\d\d\b""")  # the `repr` of a provider's error


class GraphRun(RequestAccount):
    def __init__(self, harness: str, *, session_id: str | None = None) -> None:
        super().__init__(harness, session_id=session_id)
        self.subagents: set[str | None] = set()  # the calls of the tool `task` that have no result yet
        self.has_heard_a_subagent = False
        self.searches = 0


class DeepAgentsReader(RequestReader[GraphRun]):
    noise = re.compile(r'\{"type": ?+"(?:values|messages)"')

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._interrupted: Recent[str | None] = Recent()  # threads that wait for a human, and go on with no start

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        return message.get("type") == "updates" and "ns" in message and "data" in message

    @override
    def new_account(self, session_id: str | None) -> GraphRun:
        return GraphRun(self.harness, session_id=session_id)

    @override
    def unwrap(self, message: object, session_id: str | None) -> Fields:
        match message:
            case tuple() if hasattr(message, "tasks"):
                return _named(message)
            case (namespace, str(mode), data):
                return {"type": mode, "ns": namespace, "data": data}
            case (str(mode), data):
                return {"type": mode, "ns": (), "data": data}
            case (tuple(namespace), data):
                return {"type": "updates", "ns": namespace, "data": data}
        return fields(message)

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        if "next" in message and "tasks" in message:
            return self._on_snapshot(session_id, message)
        if "ns" not in message:  # The update is bare, as with one mode, or its tuple was saved as a JSON array.
            is_a_subagents = self.is_open(session_id) and bool(self._run(session_id).subagents)
            return self._on_update(session_id, message, is_a_subagents=is_a_subagents)
        if message.get("type") == "updates":
            return self._on_update(session_id, dig(message, "data"), is_a_subagents=bool(message["ns"]))
        return None

    def _run(self, key: str | None) -> GraphRun:
        if key in self._interrupted and not self.is_open(key):
            del self._interrupted[key]
            self.on_start(key)
        return self.on_work(key)

    def _on_update(self, key: str | None, nodes: Fields, *, is_a_subagents: bool) -> InvocationUsage | None:
        record = None
        for node, update in nodes.items():
            is_a_start = node.endswith(".before_agent")
            if self._has_a_new_summary(update) and not is_a_start:  # A start repeats the history, summaries too.
                self.on_uncounted_work(key)
            if is_a_start and not is_a_subagents:
                self._interrupted.pop(key, None)
                if record is None:
                    record = self.on_start(key)
            elif node == "model":
                self._on_model(key, update, is_a_subagents=is_a_subagents)
            elif node == "tools":
                self._on_tools(key, update)
            elif node == "__interrupt__":
                self._interrupted.put(key, None)
        return record

    def _has_a_new_summary(self, update: object) -> bool:
        has_a_new_one = False
        for message in _messages_in(update):
            if dig(message, "additional_kwargs").get("lc_source") != "summarization":
                continue
            if not self.is_repeat(("summary", text(message.get("id")))):
                has_a_new_one = True
        return has_a_new_one

    def _on_model(self, key: str | None, update: object, *, is_a_subagents: bool) -> None:
        for answer in _messages_in(update):
            if answer.get("type") != "ai":
                continue
            answer_id = text(answer.get("id"))
            if answer_id and self.is_repeat(answer_id):
                continue
            run = self._run(key)
            if is_a_subagents:
                run.has_heard_a_subagent = True
            for call in map(fields, items(answer.get("tool_calls"))):
                if call.get("name") == "task":
                    run.subagents.add(text(call.get("id")))
            if dig(answer, "usage_metadata").get("total_cost") == 0:  # LangChain's cache has replayed an old answer.
                continue
            if not run.invocation_id:
                run.invocation_id = answer_id
            run.identify(answer_id)
            self._on_answer(key, run, answer)
            if any(write.get("_summarization_event") for write in _writes_in(update)):
                self.on_uncounted_work(key)  # The summary's request is in no part.

    def _on_answer(self, key: str | None, run: GraphRun, answer: Fields) -> None:
        """Count a request. What its price depends on is not in `usage_metadata`, but in the provider's own fields."""
        metadata = dig(answer, "response_metadata")
        anthropic_usage = dig(metadata, "usage")  # langchain-anthropic 1.9.3 has it on an answer that is not streamed.
        model = text(metadata.get("model_name"))
        tier = text(metadata.get("service_tier")) or service_tier(anthropic_usage)
        tokens = run.read_tokens(normalize, answer.get("usage_metadata"))
        self.on_request(key, tokens, model=model, service_tier=tier)
        self._count_iterations(key, anthropic_usage, model, tier)
        run.searches += searches_in(anthropic_usage)
        run.searches += sum(map(_is_an_openai_search, items(answer.get("content"))))
        run.describe(web_searches=run.searches, inference_geo=text(anthropic_usage.get("inference_geo")))

    def _count_iterations(self, key: str | None, usage: Fields, model: str | None, tier: str | None) -> None:
        """Anthropic bills some of a request's `iterations` apart from its top-level counts."""
        billed_apart = readable(outside_the_top_level, usage.get("iterations") or [])
        if billed_apart is None:
            self.on_uncounted_work(key)
            return
        for its_model, tokens in billed_apart:
            if its_model in (None, model):
                self.on_request(key, tokens, model=model, service_tier=tier)
            else:  # The answer's tier says nothing of another model's.
                self.on_request(key, tokens, model=its_model or model)

    def _on_tools(self, key: str | None, update: object) -> None:
        run = self._run(key)
        for result in _messages_in(update):
            if result.get("name") == "task" and not run.has_heard_a_subagent:
                self.on_uncounted_work(key)
            run.subagents.discard(text(result.get("tool_call_id")))

    def _on_snapshot(self, key: str | None, snapshot: Fields) -> InvocationUsage | None:
        config = dig(snapshot, "config", "configurable")
        if self.is_repeat((text(config.get("checkpoint_id")), "snapshot")) and not self.is_open(key):
            return None
        errors = _errors_in(snapshot)
        is_refused = any(map(_REFUSAL.match, errors))
        was_answering = "model" in _each(snapshot["next"]) and not is_refused
        waits_for_a_human = key in self._interrupted
        run = self._run(key)
        was_at_work = was_answering or bool(run.subagents)
        if was_at_work and not waits_for_a_human:
            self.on_uncounted_work(key)
        elif is_refused:
            self.on_refusal(key)
        thread = key or text(config.get("thread_id"))
        self.rename(key, thread)
        return self.on_end(thread, _outcome(errors))


def _is_an_openai_search(block: object) -> bool:
    """The same tool also opens pages, which has no fee."""
    call = fields(block)
    return call.get("type") == "web_search_call" and dig(call, "action").get("type") == "search"


def _named(value: Any) -> Fields:
    """LangGraph's snapshots and tasks are named tuples."""
    if hasattr(value, "_asdict"):
        return fields(value._asdict())
    return fields(value)


def _each(values: object) -> list[Any]:
    if isinstance(values, tuple):
        return [*values]
    return items(values)


def _errors_in(snapshot: Fields) -> list[str]:
    """The `repr` of each failed task's exception. A checkpoint may hold it as that text already."""
    errors = []
    for task in _each(snapshot["tasks"]):
        error = _named(task).get("error")
        if error:
            errors.append(error if isinstance(error, str) else repr(error))
    return errors


def _outcome(errors: list[str]) -> Outcome:
    if any(error.startswith("CancelledError") for error in errors):
        return Outcome.CANCELLED
    if errors:
        return Outcome.FAILED
    return Outcome.COMPLETED


def _writes_in(update: object) -> list[Fields]:
    """A node that returns several commands has a list of updates."""
    return [*map(fields, items(update) or [update])]


def _messages_in(update: object) -> list[Fields]:
    return [fields(message) for write in _writes_in(update) for message in items(write.get("messages"))]


ADAPTER = Adapter("deepagents", normalize, DeepAgentsReader)
