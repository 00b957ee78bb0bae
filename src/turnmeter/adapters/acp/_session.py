"""What the messages of one ACP session mean.

Tokens come with the end of a prompt: its response in protocol 1, the idle state that follows a running one in
protocol 2. Cost is a running total in `usage_update`, whose `used` is a gauge of the context and never spend.
"""

from dataclasses import dataclass

from ..._account import SessionAccount
from ..._cumulative import NO_MODEL, Baseline, as_cost
from ..._invocation import Caveat, InvocationUsage, Outcome
from ..._shapes import Fields, fields
from ..._usage import Counts, UsageError, add_counts
from ._profiles import UNKNOWN, AcpProfile
from ._usage import fuller_row, interpret, quota_rows


@dataclass(slots=True)
class Connection:
    """What is known of the two ends."""

    profile: AcpProfile = UNKNOWN
    protocol: int = 1
    hears_client: bool = False


@dataclass(slots=True)
class _Prompt:
    clears: bool
    accepted: bool = False  # protocol 2 answers a prompt when it takes it up


@dataclass(slots=True)
class _Turn:
    overlapped: bool = False
    running: bool = False
    worked: bool = False
    used_tools: bool = False
    used_subagent: bool = False
    background: bool = False  # protocol 1 holds the response until the work that a task prompts is done
    failed: bool = False


class Session(SessionAccount):
    def __init__(self, harness: str, session_id: str | None, connection: Connection) -> None:
        super().__init__(harness, session_id=session_id)
        self.connection = connection
        self.turn = _Turn()
        self.prompts: dict[object, _Prompt] = {}
        self.subagents: set[str] = set()  # the running ones
        self.loading = False  # updates are history, replayed
        self.reopened = False  # no prompt has ended since it was loaded, resumed or forked
        self.saved: Baseline | None = None
        self.priced = False  # the agent has sent a cost
        self.previous: Counts | None = None
        self.has_fallen = False  # so its counts are not running totals

    def start(self, *, resumed: bool | None, saved: Baseline | None = None) -> None:
        self.reopened, self.saved = resumed is not False, saved
        if resumed is None and saved:
            resumed = True
        super().start(resumed=resumed, saved=saved if self.connection.profile.totals_survive_reload else None)

    def prompt(self, request_id: object, words: str) -> None:
        if request_id in self.prompts:
            return
        if (self.prompts or self.turn.running) and not (
            self.connection.profile.separates_prompts and self.connection.protocol == 1
        ):
            self.turn.overlapped = True
        if self.subagents and self.connection.profile.cost_includes_subagents:
            self.note(Caveat.SHARED)
        self.loading = False
        self.prompts[request_id] = _Prompt(
            clears=words.strip().partition(" ")[0] in self.connection.profile.clear_commands
        )
        if not self.is_open:
            self.begin()

    def answer(self, request_id: object, result: Fields) -> InvocationUsage | None:
        """The response to a prompt. In protocol 2 it only says that the prompt was taken up, or refused."""
        if "messageId" in result and "stopReason" not in result:
            self.connection.protocol = 2
        if self.connection.protocol == 1:
            # Agents answer in order, so the responses to any earlier prompts were lost.
            asked = [*self.prompts]
            return self._finish(result, asked[: asked.index(request_id) + 1] if request_id in asked else [])
        if request_id not in self.prompts:
            return None
        if "stopReason" not in result:
            self.prompts[request_id].accepted = True
        elif self.turn.running:
            del self.prompts[request_id]
        else:
            return self._finish(result, [request_id])
        return None

    def update(self, update: Fields) -> InvocationUsage | None:
        kind = update.get("sessionUpdate")
        if kind == "state_update":
            return self._state(update)
        if kind in ("usage_update", "tool_call") and not self.is_open:
            if self.connection.hears_client or self.connection.protocol > 1:
                return self._idle_cost(fields(update.get("cost")))
            self.begin()  # the prompt was not heard
        if kind == "usage_update":
            self.turn.worked = True
            self._cost_update(update)
        elif kind == "tool_call":
            self.turn.worked = self.turn.used_tools = True
            self.turn.used_subagent |= update.get("title") in self.connection.profile.subagent_tools
        elif kind == "subagent_update":
            self.turn.used_subagent |= self.is_open
        elif kind == "session_info_update":
            # codex-acp 2.13.0 ends a failed prompt with "end_turn" in protocol 1.
            status = fields(fields(fields(update.get("_meta")).get("codex")).get("threadStatus"))
            if status.get("type") == "systemError" and (self.is_open or not self.connection.hears_client):
                self.turn.failed = True
        return None

    def _state(self, update: Fields) -> InvocationUsage | None:
        self.connection.protocol = 2
        if update.get("state") == "idle":  # one that follows no other state is a snapshot
            return (
                self._finish(update, [i for i, p in self.prompts.items() if p.accepted]) if self.turn.running else None
            )
        if not (self.turn.running or self.loading):
            self.turn.running = True
            if self.prompts:
                next(iter(self.prompts.values())).accepted = True
            else:
                self.begin(unprompted=self.connection.hears_client)
        return None

    def _cost_update(self, update: Fields) -> None:
        cost = update.get("cost")
        if cost is None:
            return
        cost = fields(cost)
        if isinstance(cost.get("currency"), str) and cost["currency"] != "USD":
            return
        self.priced = True
        if cost.get("amount") is None or cost.get("currency") != "USD":
            self.note(Caveat.INVALID, "cost")
        self.observe_cost(cost.get("amount") if cost.get("currency") == "USD" else None)
        if fields(fields(update.get("_meta")).get("_claude/origin")).get("kind") == "task-notification":
            if self.connection.protocol == 1:
                self.turn.background = True
            elif not self.prompts:
                self.begin(unprompted=True)

    def _idle_cost(self, cost: Fields) -> InvocationUsage | None:
        """A cost outside any prompt is a replayed baseline, or spend that belongs to no prompt."""
        amount = as_cost(cost.get("amount"))
        if amount is None or cost.get("currency") != "USD":
            return None
        before = self.baseline.cost
        if before is None or self.reopened or amount < before:
            self.rebase_cost(amount)
        elif amount > before:
            self.begin(unprompted=True)
            self.observe_cost(amount)
            return self.end()
        return None

    def _finish(self, end: Fields, request_ids: list[object]) -> InvocationUsage:
        """End the invocation of these prompts with a response, an idle state, or an error's stand-in."""
        clears, reason = False, end.get("stopReason")
        for request_id in request_ids:
            clears |= self.prompts.pop(request_id).clears
        outcome = (
            "cancelled" if reason == "cancelled" else "failed" if reason == "error" or self.turn.failed else "completed"
        )
        try:
            tokens = self._count_tokens(end, outcome)
        except UsageError:
            tokens = None
            self.note(Caveat.INVALID, "tokens")
            self.observe_tokens(None)
        if outcome == "cancelled":  # no agent reports a request that it aborted
            self._note_both(Caveat.PARTIAL)
        if self.turn.used_subagent and not self.connection.profile.cost_includes_subagents:
            self._note_both(Caveat.PARTIAL)
        if self.turn.overlapped:
            self._note_both(Caveat.APPROXIMATE)
        if clears and self.priced:
            self.note(Caveat.COUNTER_RESET, "cost")
        # Without the client's side, a clearing command shows only as a prompt in which nothing happened.
        may_clear = self.connection.profile.clear_commands and not (self.connection.hears_client or self.turn.worked)

        waiting, overlapped = self.prompts, self.turn.overlapped
        record = self.end(outcome)
        if clears and outcome == "completed":
            self.start(resumed=False)
        elif clears or (may_clear and tokens and not tokens.total):
            self.reset()
        self.reopened = False
        if waiting:
            self.prompts, self.turn.overlapped = waiting, overlapped
            self.begin()
        return record

    def _count_tokens(self, end: Fields, outcome: str) -> Counts | None:
        profile = self.connection.profile
        if end.get("usage") is None:
            if self.turn.worked and (self.previous or profile is not UNKNOWN or outcome != "completed"):
                self.note(Caveat.PARTIAL, "tokens")
            self.miss("tokens")
            return None
        tokens, certain = interpret(end["usage"], profile)
        if not certain or (profile is UNKNOWN and self._may_be_cumulative(tokens)):
            self.note(Caveat.APPROXIMATE, "tokens")
        self.previous = tokens
        if profile.counts == "session":
            self.observe_tokens(tokens)
            return tokens
        if profile.counts == "last_request" and self.turn.overlapped and self.prompts:
            return tokens  # that request is the later prompt's, whose response repeats it

        rows = quota_rows(end) if profile.quota_rows != "ignored" else {}
        parts = {next(iter(rows)) if len(rows) == 1 else NO_MODEL: tokens}
        if profile.quota_rows == "fuller" and rows:
            parts = {model: fuller_row(row) for model, row in rows.items()}
            if not add_counts(parts.values()).covers(tokens):
                self.note(Caveat.PARTIAL, "tokens")
        # claude-agent-acp 0.69.0 has no rows, and in 0.101.0 the first ones after a resume omit subagents.
        has_subagents = profile.quota_rows == "fuller" and rows and not self.reopened
        if (
            self.turn.background
            or (self.turn.used_subagent and not has_subagents)
            or (self.turn.used_tools and profile.counts == "last_request")
        ):
            self.note(Caveat.PARTIAL, "tokens")
        for model, part in parts.items():
            self.add(part, model=model, apart=True)
        return tokens

    def _may_be_cumulative(self, tokens: Counts) -> bool:
        """Protocol 1 lets counts cover the session. Only a fall from one prompt to the next rules that out."""
        if self.previous and tokens.total:
            self.has_fallen |= not tokens.covers(self.previous)
        return self.connection.protocol == 1 and not self.has_fallen and bool(self.previous or self.reopened)

    def _note_both(self, caveat: Caveat) -> None:
        self.note(caveat, None if self.priced else "tokens")

    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        self.turn, self.prompts = _Turn(), {}
        return super().end(outcome, cut_short=cut_short)
