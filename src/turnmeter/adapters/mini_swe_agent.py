"""mini-swe-agent: each dict that joins `agent.messages`, or a whole trajectory. Observed from 1.14.4 to 2.4.6.

A run starts with a `user` message that has no `extra`, and ends with the role `exit`. Each request is a message whose
`extra` has LiteLLM's `response` and a `cost`: an assistant's, or the `user` message that reports its format error. With
a model class for the Responses API, an answer is the response itself. Nothing names a session or a run, so a run goes
by its first response.

| Version | Difference                                                                                            |
|---------|-------------------------------------------------------------------------------------------------------|
| 1       | a trajectory is one run, with its end and its cost in `info`. A command's output looks like a task    |
| 2.2.8   | an answer with a format error is thrown away                                                          |
"""

import math
import sys
from datetime import datetime
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, Caveat, InvocationUsage, Outcome, get_adapter
from turnmeter.kit import Fields, Recent, RequestReader, as_cost, as_time, dig, fields, items, text

__all__: list[str] = []

normalize = get_adapter("openai").normalize  # LiteLLM gives every provider's usage as Chat Completions does.

_ENDED = sys.maxsize  # A run that has ended has no more messages to read.
# After any other end, such as `RuntimeError`, an answer that could not be priced may have been thrown away.
_ENDS_THAT_LOSE_NOTHING = (
    *("Submitted", "LimitsExceeded", "TimeExceeded", "RepeatedFormatError"),
    *("BadRequestError", "RateLimitError", "AuthenticationError", "ContextWindowExceededError"),
)


class MiniSweAgentReader(RequestReader):
    drops_repeats = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._read_up_to: Recent[str, int] = Recent(is_in_use=self._is_running)  # how many messages were read

    def _is_running(self, run_id: str) -> bool:
        return any(account.invocation_id == run_id for account in self.accounts.values())

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if "trajectory_format" in message:
            return True
        extra = dig(message, "extra")
        if message.get("object") == "response":
            return "cost" in extra
        if "role" not in message:
            return False
        is_a_request = "response" in extra and "cost" in extra
        return is_a_request or "exit_status" in extra

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | list[InvocationUsage] | None:
        if "trajectory_format" not in message:
            return self._on_message(session_id, message)
        messages = [*map(fields, items(message.get("messages")))]
        info = dig(message, "info")
        if message["trajectory_format"] == "mini-swe-agent-1":
            return self._on_first_format(session_id, messages, info)
        return self._on_trajectory(session_id, messages, info)

    def _on_message(self, key: str | None, message: Fields) -> InvocationUsage | None:
        extra = dig(message, "extra")
        if _is_a_task(message):
            return self.on_start(key)
        if response := _response_in(message):
            self._on_response(key, response, extra.get("cost"))
        elif "response" in extra or extra.get("interrupt_type") == "FormatError":
            self.on_uncounted_work(key)
        elif message.get("role") == "assistant":  # This model class keeps no response.
            self.on_request(key, None, cost=extra.get("cost"))
        elif message.get("role") == "exit":
            return self._on_exit(key, extra)
        return None

    def _on_response(self, key: str | None, response: Fields, cost: object) -> None:
        account = self.on_work(key)
        response_id = _id_of(response)
        if not account.invocation_id:
            account.invocation_id = response_id
        account.identify(response_id)
        account.describe(started_at=_time_of(response))
        tokens = account.read_tokens(normalize, response.get("usage"))
        model, tier = text(response.get("model")), text(response.get("service_tier"))
        self.on_request(key, tokens, model=model, cost=cost, service_tier=tier)

    def _on_exit(self, key: str | None, extra: Fields) -> InvocationUsage | None:
        account = self.on_work(key)
        status = extra.get("exit_status")
        if status not in _ENDS_THAT_LOSE_NOTHING:
            self.on_uncounted_work(key)
        elif account.invocation_id is None:
            self.on_refusal(key)
        if account.invocation_id:
            self._read_up_to.put(account.invocation_id, _ENDED)
        if status == "Submitted":
            return self.on_end(key, Outcome.COMPLETED)
        return self.on_end(key, Outcome.FAILED)

    def _on_trajectory(self, key: str | None, messages: list[Fields], info: Fields) -> list[InvocationUsage]:
        """A trajectory is saved after each step, and may keep earlier runs, so only what is new in it is read."""
        records = []
        cost_disagrees = _cost_disagrees(messages, dig(info, "model_stats"))
        for run in _runs_in(messages):
            run_id = _id_of_run(run)
            start = self._read_up_to.get(run_id, 0)
            self._read_up_to.put(run_id, max(start, len(run)))
            for message in run[start:]:
                if record := self._on_message(key, message):
                    records.append(record)
                if cost_disagrees and self.is_open(key):
                    self.account(key).note(Caveat.APPROXIMATE, "cost")
        return records

    def _on_first_format(self, key: str | None, messages: list[Fields], info: Fields) -> list[InvocationUsage]:
        answers = [message for message in messages if message.get("role") == "assistant"]
        run_id = _id_of_run(messages)
        start = self._read_up_to.get(run_id)
        if start == _ENDED:
            return []
        records = []
        if start is None:
            records.append(self.on_start(key))
        self._read_up_to.put(run_id, len(answers))
        for answer in answers[start:]:
            self._on_response(key, _response_in(answer), None)
        if info.get("exit_status"):
            self._count_cost_of_run(key, dig(info, "model_stats"), len(answers))
            self._read_up_to.put(run_id, _ENDED)
            records.append(self._on_exit(key, info))
        return [*filter(None, records)]

    def _count_cost_of_run(self, key: str | None, stats: Fields, answers: int) -> None:
        account = self.on_work(key)
        account.start(resumed=False)
        account.observe_cost(stats.get("instance_cost"))
        if stats.get("api_calls") != answers:  # The stats are the model object's, which may have served other runs.
            account.note(Caveat.APPROXIMATE, "cost")


def _is_a_task(message: Fields) -> bool:
    return message.get("role") == "user" and "extra" not in message


def _runs_in(messages: list[Fields]) -> list[list[Fields]]:
    runs: list[list[Fields]] = [[]]
    for message in messages:
        if _is_a_task(message):
            runs.append([])
        runs[-1].append(message)
    return runs


def _response_in(message: Fields) -> Fields:
    if response := dig(message, "extra", "response"):
        return response
    is_the_response = message.get("object") == "response" or "usage" in message
    if is_the_response:
        return message
    return {}


def _id_of_run(run: list[Fields]) -> str:
    """A run goes by its first response or, with none, by its messages."""
    for message in run:
        if response_id := _id_of(_response_in(message)):
            return response_id
    return str(hash(repr(run)))


def _cost_disagrees(messages: list[Fields], stats: Fields) -> bool:
    """The `model_stats` of an agent that ran before count more calls, and are then no witness."""
    costs = [as_cost(dig(message, "extra").get("cost")) or 0 for message in messages if _response_in(message)]
    said = as_cost(stats.get("instance_cost"))
    if said is None or stats.get("api_calls") != len(costs):
        return False
    return not math.isclose(said, sum(costs), abs_tol=1e-9)


def _time_of(response: Fields) -> datetime | None:
    return as_time(response.get("created") or response.get("created_at"), per_second=1)


def _id_of(response: Fields) -> str | None:
    """A local server's ids are short, so a response is known by its id and its time."""
    response_id = text(response.get("id"))
    created = _time_of(response)
    if response_id and created:
        return f"{response_id}@{created:%Y%m%dT%H%M%S}"
    return response_id


ADAPTER = Adapter("mini-swe-agent", normalize, MiniSweAgentReader)
