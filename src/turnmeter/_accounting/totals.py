"""A session's running totals: where they stand, how far that is trusted, and the step to the next ones.

This is all that a session keeps from one invocation to the next. It knows nothing of invocations.

A **witness** is what other messages showed of a step in tokens. What it does depends on the trust in the baseline:

| The step is             | from a `SAVED` or `DOUBTED` baseline | from any other            |
|-------------------------|--------------------------------------|---------------------------|
| just the witness        | exact, and the baseline is `SURE`    | the same                  |
| smaller, or none        | none: the baseline is refuted        | `partial`, or none        |
| larger, with no excuse  | none: the baseline is refuted        | `shared`                  |
| larger, with other work | `approximate`                        | as good as its baseline   |

A total that falls with no warning may be a bad one, and not a reset. If the next is back above the one before the
fall, its step may be the whole session, so it is `shared` unless a witness proves it.
"""

from collections.abc import Iterable, Mapping
from enum import IntEnum

from .._values.money import add_costs
from .._values.records import NO_MODEL, Caveat
from .._values.sums import add_caveats
from .._values.tokens import TokenUsage, covers, sum_tokens
from .steps import FIGURES, Baseline, CumulativeCostTracker, Figure, token_steps
from .witness import ByModel, matches_a_row, proves, with_subsets_of

Costs = Mapping[str, float]


class Trust(IntEnum):
    """What is known of a baseline, from best to worst. Each running total that arrives makes it `SURE` again."""

    SURE = 0
    SAVED = 1  # The baseline comes from another process.
    STALE = 2  # The total may have risen unseen.
    DOUBTED = 3  # The total may have moved either way.
    RESET = 4  # There is no baseline, because the total was reset.


_CAVEAT_OF_A_STEP = {Trust.STALE: Caveat.SHARED, Trust.DOUBTED: Caveat.APPROXIMATE}


class RunningTotals:
    """The baselines of both figures, where `None` is unknown. They start at zero."""

    def __init__(self) -> None:
        self.tokens: ByModel | None = {}
        self.cost = CumulativeCostTracker()
        self.cost_by_model: Costs | None = {}
        self.trust: dict[Figure, Trust] = dict.fromkeys(FIGURES, Trust.SURE)
        self._tokens_before_fall: ByModel | None = None
        self._cost_before_fall: float | None = None

    # Between processes

    def start_at_zero(self, trust: Trust) -> None:
        self.rebase_tokens({})
        self.rebase_cost(0.0, {})
        self._tokens_before_fall = self._cost_before_fall = None
        self.trust = dict.fromkeys(FIGURES, trust)

    def restart(self, baseline: Baseline, trust: Trust) -> None:
        self.tokens = baseline.tokens
        self.cost.reset(baseline.cost)
        self.cost_by_model = baseline.cost_by_model
        self._tokens_before_fall = self._cost_before_fall = None
        self.trust = dict.fromkeys(FIGURES, trust)

    def load(self, saved: Baseline) -> None:
        self.restart(saved, Trust.SURE if saved.proven else Trust.SAVED)
        self.distrust(saved.behind, Trust.STALE)
        self.distrust(saved.doubted, Trust.DOUBTED)

    def save(self, *, may_move: bool) -> Baseline:
        return Baseline(
            tokens=None if self.tokens is None else dict(self.tokens),
            cost=self.cost.baseline,
            cost_by_model=None if self.cost_by_model is None else dict(self.cost_by_model),
            behind=tuple(figure for figure in FIGURES if may_move or self.trust[figure] >= Trust.STALE),
            doubted=tuple(figure for figure in FIGURES if self.trust[figure] is Trust.DOUBTED),
        )

    def distrust(self, figures: Iterable[Figure], trust: Trust) -> None:
        for figure in figures:
            self.trust[figure] = max(self.trust[figure], trust)

    def hand_over_doubt(self) -> Caveat | None:
        """Return the caveat that a step of tokens would have, for a caller that judges the step itself."""
        caveat = _CAVEAT_OF_A_STEP.get(self.trust["tokens"])
        self.trust = dict.fromkeys(FIGURES, Trust.SURE)
        return caveat

    def unsure(self) -> list[Figure]:
        return [figure for figure, trust in self.trust.items() if trust > Trust.SURE]

    # Tokens

    def token_step(self, totals: ByModel) -> tuple[ByModel | None, Caveat | None]:
        """The step from the baseline, if there is one, and its caveat. The baseline stays where it is."""
        steps = self._steps_to(totals)
        if steps is None:
            return None, self._why_no_step("tokens", had_baseline=self.tokens is not None)
        return steps, self._caveat_of(steps)

    def witnessed_step(
        self, totals: ByModel, witness: TokenUsage, *, saw_all: bool, fallbacks: Iterable[Baseline]
    ) -> tuple[ByModel | None, Caveat | None]:
        """`token_step`, by the table above. Where there is no step, the witness must stand in for it."""
        steps = self._steps_to(totals)
        proven = steps
        if not proves(witness, self.tokens, steps):
            proven = self._fall_back(totals, witness, fallbacks)
        if proven is not None:
            self.trust = dict.fromkeys(FIGURES, Trust.SURE)
            return with_subsets_of(witness, proven), None
        is_from_elsewhere = self.trust["tokens"] in (Trust.SAVED, Trust.DOUBTED)
        if steps is None:
            if is_from_elsewhere:
                self.load(Baseline())
            else:
                self.distrust(["cost"], Trust.DOUBTED)
            return None, Caveat.PARTIAL

        too_small = not covers(sum_tokens(steps.values()), witness)
        too_large = saw_all and not matches_a_row(witness, steps)
        if is_from_elsewhere:
            if too_small or too_large:
                self.load(Baseline())
                return None, Caveat.PARTIAL
            self.distrust(FIGURES, Trust.DOUBTED)
        elif too_small:
            return steps, add_caveats(Caveat.PARTIAL, self._caveat_of(steps))
        elif too_large:
            self.distrust(FIGURES, Trust.STALE)
        return steps, self._caveat_of(steps)

    def rebase_tokens(self, totals: ByModel | None) -> None:
        self.tokens = totals
        self.trust["tokens"] = Trust.SURE

    def lose_tokens(self) -> None:
        """A total that was due is missing or unreadable."""
        self.tokens = None
        self.distrust(["tokens"], Trust.STALE)

    def _steps_to(self, totals: ByModel) -> ByModel | None:
        steps = token_steps(self.tokens, totals)
        if self._tokens_before_fall and token_steps(self._tokens_before_fall, totals) is not None:
            self.distrust(["tokens"], Trust.STALE)
        self._tokens_before_fall = self.tokens if steps is None else None
        return steps

    def _fall_back(self, totals: ByModel, witness: TokenUsage, fallbacks: Iterable[Baseline]) -> ByModel | None:
        for candidate in fallbacks:
            steps = token_steps(candidate.tokens, totals)
            if proves(witness, candidate.tokens, steps):
                self.load(candidate)
                return steps
        return None

    def _caveat_of(self, steps: ByModel) -> Caveat | None:
        """A step of zero is exact from any baseline."""
        if not any(step.total for step in steps.values()):
            return None
        return _CAVEAT_OF_A_STEP.get(self.trust["tokens"])

    # Cost

    def cost_step(self, total: float) -> tuple[float | None, Caveat | None]:
        """The step from the baseline, if there is one, and its caveat. Follow it with `rebase_cost`."""
        before = self.cost.baseline
        step = self.cost.observe(total)
        if self._cost_before_fall is not None and total >= self._cost_before_fall:
            self.distrust(["cost"], Trust.STALE)
        self._cost_before_fall = before if step is None else None
        if step is None:
            return None, self._why_no_step("cost", had_baseline=before is not None)
        if step == 0:  # A step of zero is exact from any baseline.
            return step, None
        return step, _CAVEAT_OF_A_STEP.get(self.trust["cost"])

    def split(self, step: float, by_model: Costs | None) -> Costs:
        """A step of cost by model, if each model's is known and they add up to it."""
        if by_model and self.cost_by_model is not None:
            split = {model: cost - self.cost_by_model.get(model, 0.0) for model, cost in by_model.items()}
            if min(split.values()) >= 0 and add_costs(split.values()) == step:
                return split
        return {NO_MODEL: step}

    def rebase_cost(self, total: float | None, by_model: Costs | None) -> None:
        if total == 0:
            by_model = {}
        self.cost.reset(total)
        self.cost_by_model = None if by_model is None else dict(by_model)
        self.trust["cost"] = Trust.SURE

    def lose_cost(self) -> None:
        """A total that was due is missing or unreadable."""
        self.cost.reset(None)
        self.trust["cost"] = Trust.STALE

    def _why_no_step(self, figure: Figure, *, had_baseline: bool) -> Caveat:
        if had_baseline or self.trust[figure] is Trust.RESET:
            return Caveat.COUNTER_RESET
        return Caveat.BASELINE_UNKNOWN
