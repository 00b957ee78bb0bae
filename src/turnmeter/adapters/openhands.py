"""The OpenHands SDK: the events of a conversation's callback, and after each run its state. Observed in 1.58.2.

No event has usage, names the conversation or ends a run. The state does all three: its `stats` have an entry for each
LLM and each subagent's task, which lists every request that it ever made. A run's requests are those that were not in
the last state. In a conversation's first state, the events tell them from an earlier process's, so a resume needs no
baseline.

An `ACPAgent` lists each prompt's sum in place of its requests, and under ids that no event has.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, TokenUsage
from turnmeter.kit import (
    Fields,
    Recent,
    RequestReader,
    convention,
    dig,
    disjoint_tokens,
    fields,
    inclusive_tokens,
    items,
    knows,
    read_counts,
    text,
)

__all__: list[str] = []

_NAMES = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens", "reasoning_tokens")
_usage_fields = convention(*_NAMES)
_ACP_AGENT = "acp-managed"  # the name of an `ACPAgent`'s entry in the stats
_OUTCOMES = {"finished": Outcome.COMPLETED, "waiting_for_confirmation": Outcome.COMPLETED, "paused": Outcome.CANCELLED}


@knows(*_NAMES, "per_turn_token")
def normalize(usage: object) -> TokenUsage:
    return inclusive_tokens(*read_counts(_usage_fields(usage), _NAMES, 2))


@knows(*_NAMES, "per_turn_token")
def _read_acp_sum(usage: object) -> TokenUsage:
    """`prompt_tokens` is the agent's own count of input, from which Claude's leaves the cache out."""
    return disjoint_tokens(*read_counts(_usage_fields(usage), _NAMES, 2))


@dataclass(slots=True)
class Signs:
    """What the events have shown since the last state."""

    responses: set[str | None] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)  # the names of the subagents' entries
    is_new_conversation: bool = False


class Request(NamedTuple):
    response_id: str | None
    model: str | None
    usage: object
    cost: object
    is_an_acp_sum: bool


Listed = dict[str, tuple[int, str | None]]
"""For each entry of the stats, how many requests it had, and the id of the last."""


class OpenHandsReader(RequestReader):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._signs: Recent[str | None, Signs] = Recent(is_in_use=self.is_open)
        self._listed: Recent[str | None, Listed] = Recent(is_in_use=self.is_open)  # the last state of each conversation
        self._stopped_early: Recent[str | None] = Recent()  # The next run of each needs no message.

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if "usage_to_metrics" in dig(message, "stats"):
            return True
        return "source" in message and message.get("kind") in ("SystemPromptEvent", "MessageEvent", "ActionEvent")

    @override
    def unwrap(self, message: Any, session_id: str | None) -> Fields:
        raw = fields(message)
        if "execution_status" in raw:
            return {"id": str(raw["id"]), "execution_status": raw["execution_status"].value, "stats": raw["stats"]}
        if "source" in raw:
            return {**raw, "kind": type(message).__name__}
        return {}

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        if "execution_status" in message:
            return self._on_state(session_id, message)
        event_id = text(message.get("id"))
        if "kind" in message and event_id and not self.is_repeat(event_id):
            self._on_event(session_id, event_id, message)
        return None

    def _on_event(self, key: str | None, event_id: str, event: Fields) -> None:
        signs = self._signs.get(key) or Signs()
        self._signs.put(key, signs)
        if event["kind"] == "SystemPromptEvent":  # A resumed conversation replays no events.
            signs.is_new_conversation = True
        if self._starts_a_run(key, event):
            self.on_start(key, event_id)
            self.account(key).identify(event_id)
            if signs.responses:  # The last run ended with no state, so its requests are still to come.
                self.account(key).note(Caveat.SHARED)
        if response := text(event.get("llm_response_id")):
            signs.responses.add(response)
            self.on_work(key).note_answer()
        if task := text(dig(event, "observation").get("task_id")):
            signs.tasks.add(f"task:{task}")
        if event["kind"] == "InterruptEvent":  # The stats will not list the request in flight.
            self.on_uncounted_work(key)

    def _starts_a_run(self, key: str | None, event: Fields) -> bool:
        """A user's message starts a run. After a run that stopped early, so does a model's response."""
        if self.is_open(key):
            return False
        if event["kind"] == "MessageEvent" and event.get("source") == "user":
            return True
        is_a_response = bool(text(event.get("llm_response_id")))
        return is_a_response and key in self._stopped_early

    def _on_state(self, key: str | None, state: Fields) -> InvocationUsage | None:
        conversation = text(state.get("id"))
        signs = self._signs.pop(key, Signs())
        entries = dig(state, "stats", "usage_to_metrics").items()
        requests = {name: _requests_in(name, fields(metrics)) for name, metrics in entries}
        listed = {name: (len(of_entry), of_entry[-1].response_id) for name, of_entry in requests.items() if of_entry}
        if self.is_repeat((conversation, *listed.items())) and not self.is_open(key):
            return None
        was_listed = self._listed_before(conversation, signs)
        self._listed.put(conversation, listed)
        new: list[Request] = []
        for name, of_entry in requests.items():
            start = _first_new(name, of_entry, was_listed, signs)
            new += of_entry[start:]
        has_unknown_past = was_listed is None and self.resumed is None
        is_joined_late = bool(listed) and has_unknown_past
        if not (self.is_open(key) or new or is_joined_late):
            return None
        self._count_run(key, new, signs, listed)
        return self._end_run(key, conversation, text(state["execution_status"]) or "")

    def _count_run(self, key: str | None, new: list[Request], signs: Signs, listed: Listed) -> None:
        self.on_work(key)
        for request in new:
            if request.is_an_acp_sum:
                self._count_acp_sum(key, request)
            else:
                self._count(key, request)
        lacks_a_task = not signs.tasks <= listed.keys()
        if lacks_a_task or _lacks_a_response(new, signs):  # The agent server's stats have no lists.
            self.on_uncounted_work(key)

    def _listed_before(self, conversation: str | None, signs: Signs) -> Listed | None:
        """What the conversation's last state listed, or `None` where an earlier process may have made requests."""
        if conversation in self._listed:
            return self._listed[conversation]
        has_only_the_callers_word = self.resumed is False and not signs.responses
        if signs.is_new_conversation or has_only_the_callers_word:
            return {}
        return None

    def _count(self, key: str | None, request: Request) -> None:
        account = self.on_work(key)
        account.identify(account.invocation_id or request.response_id)
        tokens = account.read_tokens(normalize, request.usage)
        self.on_request(key, tokens, model=request.model, cost=request.cost)

    def _count_acp_sum(self, key: str | None, request: Request) -> None:
        account = self.on_work(key)
        tokens = account.read_tokens(_read_acp_sum, request.usage)
        self.on_request(key, tokens, model=request.model, cost=request.cost, is_sum=True)
        if tokens is None:
            return
        cached = tokens.total_input - tokens.input
        if cached <= tokens.input:  # Another agent's input may include the cache.
            account.note(Caveat.APPROXIMATE, "tokens")

    def _end_run(self, key: str | None, conversation: str | None, status: str) -> InvocationUsage | None:
        self._stopped_early.pop(key, None)
        if status != "finished":
            self._stopped_early.put(key, None)
        if status == "error":
            self.on_refusal(key)
        session_id = key or conversation
        self.rename(key, session_id)
        return self.on_end(session_id, _OUTCOMES.get(status, Outcome.FAILED))


def _lacks_a_response(new: list[Request], signs: Signs) -> bool:
    if any(request.is_an_acp_sum for request in new):
        return False
    return not signs.responses <= {request.response_id for request in new}


def _requests_in(name: str, metrics: Fields) -> list[Request]:
    """Every answer has a latency. One without usage has nothing else, and a model with no price has no costs."""
    usages = deque(map(fields, items(metrics.get("token_usages"))))
    costs: deque[Any] = deque(fields(cost).get("cost") for cost in items(metrics.get("costs")))
    if len(costs) != len(usages):  # Costs have no ids, so only their order ties them to the usages.
        costs = deque([0] * len(usages))
    requests = []
    for answer in map(fields, items(metrics.get("response_latencies"))):
        response_id = text(answer.get("response_id"))
        usage, cost = None, 0
        if usages and usages[0].get("response_id") == response_id:
            usage, cost = usages.popleft(), costs.popleft()
        requests.append(Request(response_id, text(answer.get("model")), usage, cost, name == _ACP_AGENT))
    return requests


def _first_new(name: str, requests: list[Request], was_listed: Listed | None, signs: Signs) -> int:
    """Where this run's requests start in an entry. Task ids restart in each process, so a task may replace one."""
    ids = [request.response_id for request in requests]
    if was_listed is not None:
        count, last = was_listed.get(name, (0, None))
        is_the_same_entry = ids[count - 1 : count] == [last]
        return count if is_the_same_entry else 0
    if name in signs.tasks:
        return 0
    for index, response_id in enumerate(ids):
        if response_id in signs.responses:
            return index
    return len(ids)


ADAPTER = Adapter("openhands", normalize, OpenHandsReader)
