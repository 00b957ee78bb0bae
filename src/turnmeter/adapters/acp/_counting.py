"""The ways in which agents count, and what their figures leave out."""

from collections.abc import Callable
from typing import NamedTuple

from turnmeter import Caveat, Outcome, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import Fields, covers, has_unknown_count, sum_tokens

from ._profiles import UNKNOWN, AcpProfile
from ._signs import Connection, Phase, Sign
from ._usage import fuller_row, interpret, normalize, quota_rows


class LeftOut(NamedTuple):
    sign: Sign
    tokens: Caveat | None
    cost: Caveat | None
    unless: Sign | None = None


LEFT_OUT = (
    LeftOut(Sign.CANCEL, tokens=Caveat.PARTIAL, cost=Caveat.PARTIAL),  # no agent reports a request that it aborted
    LeftOut(Sign.OVERLAP, tokens=Caveat.APPROXIMATE, cost=Caveat.APPROXIMATE),
    LeftOut(Sign.BACKGROUND, tokens=Caveat.PARTIAL, cost=None),
    LeftOut(Sign.SUBAGENT, tokens=Caveat.PARTIAL, cost=None, unless=Sign.SUBAGENTS_COUNTED),
    LeftOut(Sign.SUBAGENT, tokens=None, cost=Caveat.PARTIAL, unless=Sign.SUBAGENTS_PRICED),
)


class Ending(NamedTuple):
    """An invocation as it ends."""

    message: Fields  # a response, an idle state, or an error's stand-in
    outcome: Outcome
    signs: set[Sign]
    phase: Phase
    is_for_a_model: bool  # it had a prompt that is no command
    others_wait: bool


class Counting:
    """Tells one session's account what the agent's figures mean."""

    def __init__(self, account: SessionAccount, connection: Connection) -> None:
        self._account = account
        self._connection = connection
        self._sends_usage = False
        self.sends_cost = False

    @property
    def _profile(self) -> AcpProfile:
        return self._connection.profile

    @property
    def _is_known_to_count(self) -> bool:
        return self._profile is not UNKNOWN and self._profile.counts != "nothing"

    def on_cost(self, cost: Fields) -> None:
        currency = cost.get("currency")
        if isinstance(currency, str) and currency != "USD":
            return
        self.sends_cost = True
        amount = cost.get("amount") if currency == "USD" else None
        if amount is None:
            self._account.note(Caveat.INVALID, "cost")
        self._account.observe_cost(amount)

    def on_chunk(self, meta: Fields, phase: Phase) -> None:
        usage = meta.get("usage")
        identity = repr((usage, meta.get("durationMs")))  # a chunk has no id, but these tell it from any other
        self._account.add(self._read(usage, phase), request_id=identity, apart=True)

    def on_end(self, ending: Ending) -> None:
        has_usage = self._count_usage(ending)
        is_completed = ending.outcome is Outcome.COMPLETED
        has_worked = Sign.WORK in ending.signs or (is_completed and ending.is_for_a_model)
        usage_is_due = has_usage or self._sends_usage or self._is_known_to_count or not is_completed
        if has_worked and usage_is_due:
            self._account.note_answer()
        self._flag_what_is_left_out(ending.signs)

    def _read(self, usage: object, phase: Phase) -> TokenUsage | None:
        try:
            tokens, fits_total = interpret(usage, self._profile)
        except UsageError:
            self._account.note(Caveat.INVALID, "tokens")
            return None
        is_understood = self._is_known_to_count and fits_total and self._profile.reports_cache
        if not is_understood or phase is Phase.LAGGING or has_unknown_count(normalize, usage):
            self._account.note(Caveat.APPROXIMATE, "tokens")
        return tokens

    def _count_usage(self, ending: Ending) -> bool:
        """Return whether the end had tokens that could be read."""
        usage, counts = ending.message.get("usage"), self._profile.counts
        if usage is None:
            if counts == "session":
                self._account.miss("tokens")
            return False
        if counts == "chunks" and self._account.counted_by_model:  # a later version may say it both ways
            return False
        tokens = self._read(usage, ending.phase)
        ways: dict[str, Callable[[TokenUsage | None, Ending], None]] = {
            "session": self._count_running_total,
            "last_request": self._count_last_request,
        }
        ways.get(counts, self._count_prompt)(tokens, ending)
        self._sends_usage = True
        return tokens is not None

    def _count_running_total(self, tokens: TokenUsage | None, ending: Ending) -> None:
        self._account.observe_tokens(tokens)

    def _count_last_request(self, tokens: TokenUsage | None, ending: Ending) -> None:
        if tokens is None:
            return
        is_the_later_prompts = Sign.OVERLAP in ending.signs and ending.others_wait  # whose response repeats it
        if Sign.SEVERAL_REQUESTS in ending.signs or is_the_later_prompts:
            self._account.note(Caveat.PARTIAL, "tokens")
        if not is_the_later_prompts:
            self._account.add(tokens, model=self._only_model(ending), apart=True)

    def _count_prompt(self, tokens: TokenUsage | None, ending: Ending) -> None:
        if tokens is None:
            return
        rows = quota_rows(ending.message) if self._profile.quota_rows == "fuller" else []
        if rows:
            self._count_rows(rows, tokens, ending)
        else:
            self._account.add_sum(tokens, model=self._only_model(ending))

    def _count_rows(self, rows: list[tuple[str, Fields]], main_loop: TokenUsage, ending: Ending) -> None:
        try:
            parts = [(model, fuller_row(row)) for model, row in rows]
            if not covers(sum_tokens([part for _, part in parts]), main_loop):
                self._account.note(Caveat.PARTIAL, "tokens")
        except UsageError:
            self._account.note(Caveat.INVALID, "tokens")
            return
        if any(has_unknown_count(fuller_row, row) for _, row in rows):
            self._account.note(Caveat.APPROXIMATE, "tokens")
        for model, part in parts:
            self._account.add_sum(part, model=model)
        # claude-agent-acp 0.69.0 has no rows, and in 0.101.0 the first ones after a resume omit subagents.
        if ending.phase is not Phase.REOPENED:
            ending.signs.add(Sign.SUBAGENTS_COUNTED)

    def _only_model(self, ending: Ending) -> str | None:
        rows = quota_rows(ending.message) if self._profile.quota_rows != "ignored" else []
        return rows[0][0] if len(rows) == 1 else None

    def _flag_what_is_left_out(self, signs: set[Sign]) -> None:
        if self._profile.usage_includes_subagents:
            signs.add(Sign.SUBAGENTS_COUNTED)
        if self._profile.cost_includes_subagents:
            signs.add(Sign.SUBAGENTS_PRICED)
        if Sign.SUBAGENT in signs:
            self._account.keep_unnamed()
        for rule in LEFT_OUT:
            if rule.sign not in signs or rule.unless in signs:
                continue
            if rule.tokens:
                self._account.note(rule.tokens, "tokens")
            if rule.cost and self.sends_cost:
                self._account.note(rule.cost, "cost")
