"""mini-swe-agent: each dict that joins `agent.messages`, or a whole trajectory. Observed in 2.4.6.

A run starts with a `user` message that has no `extra`, and ends with the role `exit`. Each request is a message whose
`extra` has LiteLLM's `response` and a `cost`: an assistant's, or the `user` message that reports its format error.
Nothing names a session or a run, so a run goes by its first response.
"""

import sys
from typing import Any

from typing_extensions import override

from turnmeter import Adapter, InvocationUsage, Outcome, get_adapter
from turnmeter.kit import Fields, Recent, RequestReader, as_time, dig, fields, items, text

__all__: list[str] = []

normalize = get_adapter("openai").normalize  # LiteLLM gives every provider's usage as Chat Completions does

# After any other, such as `RuntimeError`, an answer that could not be priced may have been thrown away.
_ENDS_THAT_LOSE_NOTHING = (
    *("Submitted", "LimitsExceeded", "TimeExceeded", "RepeatedFormatError"),
    *("BadRequestError", "RateLimitError", "AuthenticationError", "ContextWindowExceededError"),
)


class MiniSweAgentReader(RequestReader):
    drops_repeats = True

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._read_up_to: Recent[str, int] = Recent(is_in_use=self._is_running)  # how many messages of each run

    def _is_running(self, run_id: str) -> bool:
        return any(account.invocation_id == run_id for account in self.accounts.values())

    @staticmethod
    @override
    def recognizes(message: Fields) -> bool:
        if "trajectory_format" in message:
            return True
        extra = dig(message, "extra")
        return "role" in message and ("exit_status" in extra or ("response" in extra and "cost" in extra))

    @override
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | list[InvocationUsage] | None:
        if "trajectory_format" in message:
            return self._on_trajectory(session_id, [*map(fields, items(message.get("messages")))])
        return self._on_message(session_id, message)

    def _on_message(self, key: str | None, message: Fields) -> InvocationUsage | None:
        extra = dig(message, "extra")
        if _is_a_task(message):
            return self.on_start(key)
        if "response" in extra:
            self._on_response(key, extra)
        elif message.get("role") == "assistant":  # a model class that keeps no response
            self.on_request(key, None, cost=extra.get("cost"))
        elif message.get("role") == "exit":
            return self._on_exit(key, extra)
        return None

    def _on_response(self, key: str | None, extra: Fields) -> None:
        account, response = self.on_work(key), fields(extra["response"])
        account.invocation_id = account.invocation_id or _id_of(response)
        account.identify(_id_of(response))
        account.describe(started_at=as_time(response.get("created"), per_second=1))
        tokens = account.read_tokens(normalize, response.get("usage"))
        self.on_request(key, tokens, model=text(response.get("model")), cost=extra.get("cost"))

    def _on_exit(self, key: str | None, extra: Fields) -> InvocationUsage | None:
        account, status = self.on_work(key), extra.get("exit_status")
        if status not in _ENDS_THAT_LOSE_NOTHING:
            self.on_uncounted_work(key)
        elif account.invocation_id is None:
            self.on_refusal(key)
        if account.invocation_id:
            self._read_up_to.put(account.invocation_id, sys.maxsize)
        return self.on_end(key, Outcome.COMPLETED if status == "Submitted" else Outcome.FAILED)

    def _on_trajectory(self, key: str | None, messages: list[Fields]) -> list[InvocationUsage]:
        """It is saved again after each step, and an agent may keep its earlier runs in it, so only the rest is read."""
        records = []
        for run in _runs_in(messages):
            responses = [dig(message, "extra", "response") for message in run]
            run_id = next(filter(None, map(_id_of, responses)), None) or str(hash(repr(run)))
            start = self._read_up_to.get(run_id, 0)
            self._read_up_to.put(run_id, max(start, len(run)))
            records += [record for message in run[start:] if (record := self._on_message(key, message))]
        return records


def _is_a_task(message: Fields) -> bool:
    return message.get("role") == "user" and "extra" not in message


def _runs_in(messages: list[Fields]) -> list[list[Fields]]:
    runs: list[list[Fields]] = [[]]
    for message in messages:
        if _is_a_task(message):
            runs.append([])
        runs[-1].append(message)
    return runs


def _id_of(response: Fields) -> str | None:
    """A local server's ids are short, so the time goes with it."""
    response_id, created = text(response.get("id")), as_time(response.get("created"), per_second=1)
    return f"{response_id}@{created:%Y%m%dT%H%M%S}" if response_id and created else response_id


ADAPTER = Adapter("mini-swe-agent", normalize, MiniSweAgentReader)
