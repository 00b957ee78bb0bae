"""The running totals that a process saves as it exits, in a `cost-state` line.

They are the log's only cost, and the witness of its lines. The `Stretch` between two of them has a cost if one
invocation's responses are all of its step. What the step holds beyond the lines is unlogged spend, such as a title's.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from turnmeter import Caveat, TokenUsage
from turnmeter.adapters.claude.usage import ZERO_TOTALS, by_model, is_same_model
from turnmeter.kit import Baseline, Fields, as_cost, sum_tokens, token_steps

from ..._values.money import add_costs
from ..._values.sums import sum_by_model
from .._files import lines, without_copies
from .files import ClaudeLog
from .invocation import Invocation, Request

V = TypeVar("V")

_MOST_KEPT = 4096  # requests, so that a process that never exits takes no more memory


@dataclass(slots=True)
class Stretch:
    """What was logged since a session's last `cost-state`."""

    starts_from: Baseline | None  # unknown in a fork
    searches: dict[str, int] = field(default_factory=dict)  # each model's count of web searches at its start
    follows_a_contradiction: bool = False
    has_cut_response: bool = False
    spenders: list[Invocation] = field(default_factory=list)
    with_hooks: list[Invocation] = field(default_factory=list)
    _requests: list[Request] = field(default_factory=list)
    _summed: dict[str, TokenUsage] = field(default_factory=dict)

    def add(self, invocation: Invocation, request: Request) -> None:
        if invocation not in self.spenders[-1:] and invocation not in self.spenders:
            self.spenders = [*self.spenders[-1023:], invocation]
            invocation.stretches += 1
        self.has_cut_response |= not request.is_whole
        self._requests.append(request)
        if len(self._requests) > _MOST_KEPT:
            self._logged()

    def unlogged(self, before: Baseline | None, after: Baseline) -> dict[str, TokenUsage] | None:
        """By model, what the totals rose by beyond the lines. `None` if they did not even cover them."""
        steps = token_steps(before.tokens, after.tokens) if before and after.tokens is not None else None
        if steps is None:
            return None
        rest = token_steps(self._logged(), self.as_the_lines_name(steps, sum_tokens))
        return None if rest is None else {model: tokens for model, tokens in rest.items() if tokens.total}

    def with_the_lines_names(self, totals: Baseline) -> Baseline:
        costs = totals.cost_by_model and self.as_the_lines_name(totals.cost_by_model, add_costs)
        return totals.model_copy(update={"cost_by_model": costs})

    def as_the_lines_name(self, rows: Mapping[str, V], add_up: Callable[[Collection[V]], V]) -> dict[str, V]:
        """The totals have the id that was asked for, such as Bedrock's, and the lines the model that answered."""
        return sum_by_model([(self._answering_model(asked), value) for asked, value in rows.items()], add_up)

    def _answering_model(self, asked: str) -> str:
        plain, answered = asked.removesuffix("[1m]"), self._logged()
        if plain in answered:
            return plain
        return max((model for model in answered if model and is_same_model(model, asked)), key=len, default=plain)

    def _logged(self) -> dict[str, TokenUsage]:
        if self._requests:
            parts = [part for request in self._requests for part in request.parts()]
            self._summed = sum_by_model([*self._summed.items(), *parts], sum_tokens)
            self._requests = []
        return self._summed


def totals_in(line: Fields) -> Baseline:
    tokens, costs = by_model(line.get("modelUsage"))
    return Baseline(tokens=tokens, cost=as_cost(line.get("totalCostUSD")), cost_by_model=costs)


def baseline(named: list[ClaudeLog], session_id: str) -> Baseline | None:
    """A resumed process starts from the last `cost-state`, whatever was spent after it."""
    own = without_copies(log for log in named if log.session == session_id and not log.agent)
    if not own:
        return None
    totals, is_whole = ZERO_TOTALS, True
    for line in lines(own[0].path, lambda line: b'"cost-state"' not in line):
        if isinstance(line, Caveat):
            is_whole = False
        elif line.get("type") == "cost-state":
            totals, is_whole = totals_in(line), True
    return totals.model_copy(update={"proven": is_whole and len(own) == 1})
