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
from .invocation import Cost, Invocation, Request

V = TypeVar("V")

_MOST_KEPT = 4096  # More requests are summed up, so that a process that never exits takes no more memory.
_MOST_INVOCATIONS = 1024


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
        if invocation not in reversed(self.spenders):  # It is nearly always the last.
            self.spenders.append(invocation)
            del self.spenders[:-_MOST_INVOCATIONS]
            invocation.stretches += 1
        self.has_cut_response |= not request.is_whole
        self._requests.append(request)
        if len(self._requests) > _MOST_KEPT:
            self._logged()

    def note_hook(self, invocation: Invocation) -> None:
        self.with_hooks.append(invocation)
        del self.with_hooks[:-_MOST_INVOCATIONS]

    def unlogged(self, before: Baseline | None, after: Baseline) -> dict[str, TokenUsage] | None:
        """By model, what the totals rose by beyond the lines. It is `None` if they did not even cover the lines."""
        if before is None or after.tokens is None:
            return None
        steps = token_steps(before.tokens, after.tokens)
        if steps is None:
            return None
        rest = token_steps(self._logged(), self.as_the_lines_name(steps, sum_tokens))
        if rest is None:
            return None
        return {model: tokens for model, tokens in rest.items() if tokens.total}

    def credit_searches(self, searches: dict[str, int], unlogged: dict[str, TokenUsage]) -> int:
        """A web search's request is only in the totals. Move it out of `unlogged` if one invocation searched.

        `searches` are the counts at the stretch's end. Return how many of the new ones no invocation was given.
        """
        risen = {model: count - self.searches.get(model, 0) for model, count in searches.items()}
        searched = {model: count for model, count in self.as_the_lines_name(risen, sum).items() if count > 0}
        models = [model for model in searched if model in unlogged]
        searcher = self._only_searcher()
        if searcher is None or not models:
            return sum(searched.values())
        searcher.has_unlogged_search = False
        searcher.web_searches += sum(searched.values())
        for model in models:
            tokens = unlogged.pop(model)
            if model in searcher.unlogged:
                tokens = searcher.unlogged[model] + tokens
            searcher.unlogged[model] = tokens
        return 0

    def _only_searcher(self) -> Invocation | None:
        if self.has_cut_response:  # The totals also hold an estimate of that response.
            return None
        searchers = [invocation for invocation in self.spenders if invocation.has_unlogged_search]
        if len(searchers) == 1 and searchers[0].is_open:
            return searchers[0]
        return None

    def cost(self, before: Baseline, after: Baseline, *, has_unknown_model: bool) -> Cost:
        is_guessed = has_unknown_model or self.has_cut_response
        return Cost(self._with_the_lines_names(before), self._with_the_lines_names(after), is_guessed, (before, after))

    def _with_the_lines_names(self, totals: Baseline) -> Baseline:
        if not totals.cost_by_model:
            return totals
        costs = self.as_the_lines_name(totals.cost_by_model, add_costs)
        return totals.model_copy(update={"cost_by_model": costs})

    def as_the_lines_name(self, rows: Mapping[str, V], add_up: Callable[[Collection[V]], V]) -> dict[str, V]:
        """The totals have the id that was asked for, such as Bedrock's, and the lines the model that answered."""
        return sum_by_model([(self._answering_model(asked), value) for asked, value in rows.items()], add_up)

    def _answering_model(self, asked: str) -> str:
        plain, answered = asked.removesuffix("[1m]"), self._logged()
        if plain in answered:
            return plain
        alike = [model for model in answered if model and is_same_model(model, asked)]
        return max(alike, key=len, default=plain)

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
