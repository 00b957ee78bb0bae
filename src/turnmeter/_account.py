"""One session's open invocation and baselines.

Tokens and cost are kept in two books with the same rules:

- A request is counted when it is added. The next running total includes it, so that total's step replaces it.
- A book is *behind* when its total may have moved unseen: a message was lost, or an invocation spent and ended
  without a total. Its next step may then hold other invocations' spend, and is `shared`.
- Caveats are noted as they arise and reduced to one when the record is made.
"""

import logging
from collections.abc import Mapping

from pydantic import TypeAdapter

from ._book import Book
from ._cumulative import NO_MODEL, Baseline, CumulativeCostTracker, Figure, as_cost, token_steps
from ._invocation import Caveat, InvocationUsage, Outcome, add_costs
from ._usage import LARGEST, Counts, TokenUsage, UsageError, add_counts

logger = logging.getLogger("turnmeter")

Tokens = TokenUsage | Counts
TokenTotal = Tokens | Mapping[str, Tokens]

_validate_record = TypeAdapter(InvocationUsage).validator.validate_python


def _counts(tokens: Tokens) -> Counts:
    if isinstance(tokens, Counts):
        return tokens
    if isinstance(tokens, TokenUsage):
        return Counts.of(tokens)
    raise TypeError(f"tokens must be a TokenUsage, not {type(tokens).__name__}: use normalize()")


def _by_model(total: TokenTotal) -> dict[str, Counts]:
    if isinstance(total, Counts):
        return {NO_MODEL: total}
    if isinstance(total, (dict, Mapping)):
        return {model: _counts(tokens) for model, tokens in total.items()}
    return {NO_MODEL: _counts(total)}


class SessionAccount:
    """Collects one session's requests and running totals, and makes a record of each invocation.

    Running totals start at zero, unless `start` says otherwise. Use an account from one thread at a time.
    """

    def __init__(self, harness: str, *, session_id: str | None = None) -> None:
        self.harness = harness
        self.session_id = session_id
        self.is_open = False
        self._invocation_id: str | None = None
        self._parent_id: str | None = None
        self._unprompted = False
        self._tokens = Book(add_counts)
        self._cost = Book(add_costs)
        self._token_baseline: dict[str, Counts] | None = {}
        self._cost_tracker = CumulativeCostTracker()
        self._model_costs: Mapping[str, float] | None = {}

    def begin(
        self, invocation_id: str | None = None, *, unprompted: bool = False, parent_id: str | None = None
    ) -> None:
        """Open an invocation, or name the one that is open. Counting anything opens one too."""
        self.is_open = True
        self._invocation_id, self._unprompted, self._parent_id = invocation_id, unprompted, parent_id

    def add(
        self,
        tokens: Tokens | None,
        *,
        model: str | None = None,
        cost: object = None,
        request_id: str | None = None,
        apart: bool = False,
    ) -> None:
        """Count one request. `None` tokens make the figure `partial`.

        A later running total replaces the request, and so does a later copy with the same id. A request that is
        `apart` is final: nothing replaces it, and no running total is expected to hold it.
        """
        counts = None if tokens is None else _counts(tokens)
        amount = None if cost is None else self._amount(cost)
        self.is_open, model = True, model or NO_MODEL
        if not apart:
            key = request_id or object()
            self._tokens.requests[key] = model, counts
            if amount is not None or not self._cost.observed:
                self._cost.requests[key] = model, amount
            return
        if counts is None:
            self.note(Caveat.PARTIAL, "tokens")
        else:
            self._tokens.count({model: counts})
        if amount is not None:
            self._cost.count({model: amount})

    def observe_tokens(self, total: TokenTotal | None, *, seen: Tokens | None = None) -> int | None:
        """Count the step in a running total, which may be split by model. Return its size, if there is a step.

        `seen` is what other messages showed of this step. A step that equals it holds no one else's spend, and takes
        from it the subsets that it lacks. A smaller step is `partial`. With no step, `seen` stands in as `partial`.
        """
        self.is_open = True
        book, before = self._tokens, self._token_baseline
        if total is None:
            self._token_baseline, book.behind = None, True
            return None
        behind, was_reset = book.behind, book.was_reset
        self._token_baseline = totals = _by_model(total)
        book.rebase(True)
        steps, seen = token_steps(before, totals), None if seen is None else _counts(seen)
        if steps is None:
            if seen:
                book.caveats.add(Caveat.PARTIAL)
                book.count({NO_MODEL: seen})
            else:
                book.caveats.add(Caveat.BASELINE_UNKNOWN if before is None and not was_reset else Caveat.COUNTER_RESET)
            return None
        step = add_counts(steps.values())
        if seen and seen.disjoint == step.disjoint:
            behind = self._cost.behind = False
            if step.reasoning is None and len(moved := [model for model in steps if steps[model].total]) == 1:
                steps = {moved[0]: seen}
        elif seen and not step.covers(seen):
            self.note(Caveat.PARTIAL, "tokens")
        if behind and step.total:
            book.caveats.add(Caveat.SHARED)
        book.count(steps)
        return step.total

    def observe_cost(self, total: object, *, by_model: Mapping[str, float] | None = None) -> float | None:
        """Count the step in a running total of USD, and return it if there is one."""
        self.is_open = True
        book, before = self._cost, self._model_costs
        behind, was_reset = book.behind, book.was_reset or self._cost_tracker.baseline is not None
        amount = None if total is None else self._amount(total)
        step = self._cost_tracker.observe(amount)
        if amount is None:
            book.behind = True
            return None
        self._model_costs = by_model if amount else {}
        book.rebase(True)
        if step is None:
            book.caveats.add(Caveat.COUNTER_RESET if was_reset else Caveat.BASELINE_UNKNOWN)
            return None
        if behind and step:
            book.caveats.add(Caveat.SHARED)
        steps = {NO_MODEL: step}
        if by_model and before is not None:
            split = {model: cost - before.get(model, 0.0) for model, cost in by_model.items()}
            if min(split.values()) >= 0 and add_costs(split.values()) == step:
                steps = split
        book.count(steps)
        return step

    def rebase_tokens(self, total: TokenTotal | None) -> None:
        """Take a running total as the baseline without counting its step. `None` is unknown."""
        self._token_baseline = None if total is None else _by_model(total)
        self._tokens.rebase(self.is_open)

    def rebase_cost(self, total: object, *, by_model: Mapping[str, float] | None = None) -> None:
        """Take a running total as the baseline without counting its step. `None` is unknown."""
        self._cost_tracker.reset(as_cost(total))
        self._model_costs = {} if total == 0 else by_model
        self._cost.rebase(self.is_open)

    def start(self, *, resumed: bool | None, saved: Baseline | None = None) -> None:
        """Say where the running totals start: at zero, or, if `resumed`, at the `saved` baseline or unknown.

        With `resumed=None`, a saved baseline means resumed. Without one, the first step is from zero and `shared`.
        """
        if resumed or (resumed is None and saved):
            saved = saved or Baseline()
            self._token_baseline = None if saved.tokens is None else _by_model(saved.tokens)
            self._model_costs, cost = saved.cost_by_model, saved.cost
            self._tokens.behind, self._cost.behind = "tokens" in saved.behind, "cost" in saved.behind
        else:
            self._token_baseline, self._model_costs, cost = {}, {}, 0.0
            self._tokens.behind = self._cost.behind = resumed is None
        self._cost_tracker.reset(cost)

    def reset(self) -> None:
        """Say that the running totals were reset, so that the next ones give no step."""
        self._token_baseline = self._model_costs = None
        self._cost_tracker.reset()
        self._tokens.was_reset = self._cost.was_reset = True

    def miss(self, figure: Figure | None = None) -> None:
        """Say that a running total, by default both, may have moved unseen."""
        for book in self._books(figure):
            book.behind = True

    def note(self, caveat: Caveat | str, figure: Figure | None = None) -> None:
        """Put a caveat on `"tokens"`, on `"cost"` or, by default, on both."""
        caveat = Caveat(caveat)
        books = self._books(figure)
        if caveat is Caveat.INVALID and any(caveat not in book.caveats for book in books):
            # The value is not logged: what stands in the place of a number could be anything.
            logger.warning("%s session %r: malformed %s left out", self.harness, self.session_id, figure or "figures")
        for book in books:
            book.caveats.add(caveat)

    @property
    def baseline(self) -> Baseline:
        """Where the running totals stand, for `start` in another process. An open invocation may move them."""
        figures: tuple[Figure, Figure] = ("tokens", "cost")
        totals = self._token_baseline
        return Baseline(
            tokens=None if totals is None else {model: counts.usage() for model, counts in totals.items()},
            cost=self._cost_tracker.baseline,
            cost_by_model=None if self._model_costs is None else dict(self._model_costs),
            behind=tuple(f for f in figures if self.is_open or self._books(f)[0].behind),
        )

    def pending(self) -> InvocationUsage | None:
        """The open invocation so far, as an `unfinished` record."""
        return self._record(Outcome.UNFINISHED, cut_short=True) if self.is_open else None

    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        """End the invocation. It is `cut_short` if its last figures never came, as when it is `unfinished`."""
        cut_short = cut_short or outcome == "unfinished"
        record = self._record(outcome, cut_short)
        tokens, cost = self._tokens, self._cost
        if cut_short or tokens.requests:
            tokens.behind = True
        if not (cost.observed or cost.behind) and (record.tokens_caveat or (record.tokens and record.tokens.total)):
            cost.behind = True
        if cut_short or (cost.requests and any(amount for _, amount in cost.requests.values())):
            cost.behind = True
        tokens.clear()
        cost.clear()
        self.is_open = self._unprompted = False
        self._invocation_id = self._parent_id = None
        return record

    def _record(self, outcome: Outcome | str, cut_short: bool) -> InvocationUsage:
        token_parts, tokens_caveat = self._tokens.read(cut_short)
        cost_parts, cost_caveat = self._cost.read(cut_short)
        tokens, cost = None, add_costs(cost_parts.values()) if cost_parts else None
        if token_parts:
            counts = add_counts(token_parts.values())
            try:
                if tokens_caveat != "partial" or counts.total:
                    tokens = counts.usage()
            except UsageError:  # the sum overflows
                self.note(Caveat.INVALID, "tokens")
                token_parts, tokens_caveat = {}, Caveat.INVALID
        elif tokens_caveat is None and (cut_short or self._tokens.requests):
            tokens_caveat = Caveat.PARTIAL

        rows = []
        if NO_MODEL in cost_parts:
            cost_parts = {}
        for model in () if NO_MODEL in token_parts else token_parts | cost_parts:
            part, part_cost = token_parts.get(model), cost_parts.get(model)
            if part_cost or (part and part.total):
                row_tokens = tokens and part and (tokens if len(token_parts) == 1 else part.usage())
                row_cost = part_cost and (cost if len(cost_parts) == 1 else add_costs([part_cost]))
                rows.append({"model": model, "tokens": row_tokens, "cost": row_cost})
        record: InvocationUsage = _validate_record(
            {
                "harness": self.harness,
                "sessionId": self.session_id,
                "invocationId": self._invocation_id,
                "outcome": outcome,
                "tokens": tokens,
                "cost": cost,
                "tokensCaveat": tokens_caveat,
                "costCaveat": cost_caveat,
                "models": rows,
                "unprompted": self._unprompted,
                "parentId": self._parent_id,
            }
        )
        return record

    def _amount(self, cost: object) -> float | None:
        amount = as_cost(cost)
        if amount is None or amount > LARGEST:
            self.note(Caveat.INVALID, "cost")
            return None
        return amount

    def _books(self, figure: Figure | None) -> tuple[Book[Counts] | Book[float], ...]:
        if figure not in ("tokens", "cost", None):
            raise ValueError(f"figure must be 'tokens' or 'cost', not {figure!r}")
        return (self._tokens, self._cost) if figure is None else (self._cost if figure == "cost" else self._tokens,)
