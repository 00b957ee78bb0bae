"""The ways in which agents count, and what their figures leave out."""

from typing import NamedTuple

from turnmeter import Caveat, Outcome, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import Fields, covers, has_unknown_count, sum_tokens

from ._profiles import UNKNOWN, AcpProfile
from ._signs import Peers, SessionPhase, Sign
from ._usage import fuller_row, interpret, normalize, quota_rows


class Ending(NamedTuple):
    """An invocation as it ends."""

    message: Fields  # a response, an idle state, or an error's stand-in
    outcome: Outcome
    signs: set[Sign]
    phase: SessionPhase
    is_for_a_model: bool  # One of its prompts was no command.
    others_wait: bool


class Counting:
    """Tells one session's account what the agent's figures mean."""

    def __init__(self, account: SessionAccount, peers: Peers) -> None:
        self._account = account
        self._peers = peers
        self._sends_usage = False
        self.sends_cost = False

    @property
    def _profile(self) -> AcpProfile:
        return self._peers.profile

    @property
    def _is_known_to_count(self) -> bool:
        return self._profile is not UNKNOWN and self._profile.counts != "nothing"

    def on_cost(self, cost: Fields) -> None:
        currency = cost.get("currency")
        if isinstance(currency, str) and currency != "USD":
            return
        self.sends_cost = True
        amount = None
        if currency == "USD":
            amount = cost.get("amount")
        if amount is None:
            self._account.note(Caveat.INVALID, "cost")
        self._account.observe_cost(amount)

    def on_chunk(self, meta: Fields, phase: SessionPhase) -> None:
        usage = meta.get("usage")
        identity = repr((usage, meta.get("durationMs")))  # A chunk has no id, but these tell it from any other.
        self._account.add(self._read(usage, phase), request_id=identity, apart=True)

    def on_end(self, ending: Ending) -> None:
        self._count_usage(ending)
        if self._is_usage_due(ending):
            self._account.note_answer()
        self._flag_what_is_left_out(ending.signs)

    def _is_usage_due(self, ending: Ending) -> bool:
        """Whether a model worked, so that a lack of tokens is a fault and not just this agent's way."""
        has_shown_work = Sign.WORK in ending.signs
        if ending.outcome is not Outcome.COMPLETED:
            return has_shown_work
        has_worked = has_shown_work or ending.is_for_a_model
        agent_counts = self._sends_usage or self._is_known_to_count
        return has_worked and agent_counts

    def _read(self, usage: object, phase: SessionPhase) -> TokenUsage | None:
        try:
            tokens, fits_total = interpret(usage, self._profile)
        except UsageError:
            self._account.note(Caveat.INVALID, "tokens")
            return None
        is_agent_understood = self._is_known_to_count and self._profile.reports_cache
        is_usage_understood = fits_total and not has_unknown_count(normalize, usage)
        if not is_agent_understood or not is_usage_understood or phase is SessionPhase.LAGGING:
            self._account.note(Caveat.APPROXIMATE, "tokens")
        return tokens

    def _count_usage(self, ending: Ending) -> None:
        usage = ending.message.get("usage")
        counts = self._profile.counts
        if usage is None:
            if counts == "session":
                self._account.miss("tokens")
            return
        if counts == "chunks" and self._account.counted_by_model:  # A later version may send its usage both ways.
            return
        self._sends_usage = True
        tokens = self._read(usage, ending.phase)
        if counts == "session":
            self._account.observe_tokens(tokens)
        elif tokens is None:
            return
        elif counts == "last_request":
            self._count_last_request(tokens, ending)
        else:
            self._count_prompt(tokens, ending)

    def _count_last_request(self, tokens: TokenUsage, ending: Ending) -> None:
        if Sign.OVERLAP in ending.signs and ending.others_wait:
            # The request is the later prompt's, whose response will repeat it.
            self._account.note(Caveat.PARTIAL, "tokens")
            return
        if Sign.SEVERAL_REQUESTS in ending.signs:
            self._account.note(Caveat.PARTIAL, "tokens")
        self._account.add(tokens, model=self._only_model(ending), apart=True)

    def _count_prompt(self, tokens: TokenUsage, ending: Ending) -> None:
        rows = quota_rows(ending.message)
        if rows and self._profile.quota_rows == "fuller":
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
        if ending.phase is not SessionPhase.REOPENED:
            ending.signs.add(Sign.SUBAGENTS_COUNTED)

    def _only_model(self, ending: Ending) -> str | None:
        if self._profile.quota_rows == "ignored":
            return None
        rows = quota_rows(ending.message)
        if len(rows) != 1:
            return None
        model, _ = rows[0]
        return model

    def _flag_what_is_left_out(self, signs: set[Sign]) -> None:
        if Sign.CANCEL in signs:  # No agent reports a request that it aborted.
            self._account.note(Caveat.PARTIAL, "tokens")
            self._flag_cost(Caveat.PARTIAL)
        if Sign.OVERLAP in signs:
            self._account.note(Caveat.APPROXIMATE, "tokens")
            self._flag_cost(Caveat.APPROXIMATE)
        if Sign.BACKGROUND in signs:
            self._account.note(Caveat.PARTIAL, "tokens")
        if Sign.SUBAGENT in signs:
            self._account.keep_unnamed()
            are_subagents_counted = self._profile.usage_includes_subagents or Sign.SUBAGENTS_COUNTED in signs
            if not are_subagents_counted:
                self._account.note(Caveat.PARTIAL, "tokens")
            if not self._profile.cost_includes_subagents:
                self._flag_cost(Caveat.PARTIAL)

    def _flag_cost(self, caveat: Caveat) -> None:
        """An agent that sends no cost gets no caveat on it."""
        if self.sends_cost:
            self._account.note(caveat, "cost")
