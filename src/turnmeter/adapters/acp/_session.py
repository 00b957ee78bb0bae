"""What the messages of one ACP session mean.

Tokens come with the end of a prompt: its response in protocol 1, the idle state that follows a running one in
protocol 2. Cost is a running total in `usage_update`, whose `used` is a gauge of the context and never spend.

    NEW or REOPENED --a prompt ends--> IN_USE
    any --`session/load` or `session/resume`--> LOADING, where updates are history --its response--> REOPENED
    any --a cancel or a lost message, if the agent lags after a cancel--> LAGGING, for good

An open invocation gathers each `Sign` of what happened in it. At its end they decide what the agent's figures left out.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from typing_extensions import override

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import Baseline, Fields, as_cost, covers, fields, sum_tokens

from ._profiles import UNKNOWN, AcpProfile, matches
from ._usage import fuller_row, interpret, quota_rows

_BUSY_STATES = ("running", "requires_action")
_NOT_THE_USER = ("task-notification", "peer", "coordinator", "observer", "observer-activity")


@dataclass(slots=True)
class Connection:
    """What is known of the two ends."""

    agent: str | None = None
    profile: AcpProfile = UNKNOWN
    protocol: int = 1
    hears_client: bool = False
    process: int = 0  # how many handshakes there have been


class Phase(Enum):
    NEW = auto()
    LOADING = auto()
    REOPENED = auto()
    IN_USE = auto()
    LAGGING = auto()


class Sign(IntEnum):
    RUNNING = auto()  # protocol 2 has said so
    WORK = auto()  # the gauge moved, or a tool was called
    SEVERAL_REQUESTS = auto()
    SUBAGENT = auto()
    SUBAGENTS_COUNTED = auto()
    BACKGROUND = auto()  # protocol 1 holds the response until the work that a task prompts is done
    OVERLAP = auto()  # with another prompt, whose figures the agent does not keep apart
    FAILURE = auto()
    CLEAR_APPROVED = auto()
    GAP = auto()  # a message was lost, which may have been a prompt


@dataclass(slots=True)
class _Prompt:
    is_command: bool
    clears: bool
    accepted: bool = False  # protocol 2 answers a prompt when it takes it up
    maybe_answered: bool = False  # a message was lost, or a later prompt was answered first


class Session(SessionAccount):
    def __init__(self, harness: str, session_id: str | None, connection: Connection) -> None:
        super().__init__(harness, session_id=session_id)
        self.prompts: dict[object, _Prompt] = {}  # those that wait for their end
        self._connection = connection
        self._process: int | None = None  # the one in which its last prompt ended
        self._phase = Phase.NEW
        self._signs: set[Sign] = set()
        self._subagents: set[str] = set()  # the running ones
        self._saved_baseline: Baseline | None = None
        self._sends_cost = False
        self._sends_usage = False

    @property
    def _profile(self) -> AcpProfile:
        return self._connection.profile

    @property
    def is_in_this_process(self) -> bool:
        return self._process == self._connection.process

    @override
    def start(self, *, resumed: bool | None, saved: Baseline | None = None) -> None:
        self._phase = Phase.NEW if resumed is False else Phase.REOPENED
        self._saved_baseline = saved
        if resumed is None and saved:
            resumed = True
        super().start(resumed=resumed, saved=saved if self._profile.totals_survive_reload else None)

    def on_profile(self) -> None:
        """`Meter.start` may have come before it was known whether a saved baseline holds."""
        if self._phase is Phase.REOPENED and self._saved_baseline:
            self.start(resumed=True, saved=self._saved_baseline)

    def on_load(self) -> None:
        if self._phase is not Phase.LAGGING:
            self._phase = Phase.LOADING

    def on_loaded(self) -> None:
        if self._phase is Phase.LOADING:
            self._phase = Phase.REOPENED

    def on_prompt(self, request_id: object, words: str) -> InvocationUsage | None:
        if request_id in self.prompts:
            return None
        record = None
        if self.prompts and all(prompt.maybe_answered for prompt in self.prompts.values()):
            record = self.end(Outcome.UNFINISHED)
            self._signs.add(Sign.OVERLAP)  # as they may also still be running
        keeps_apart = self._profile.separates_prompts and self._connection.protocol == 1
        if (self.prompts or Sign.RUNNING in self._signs) and not keeps_apart:
            self._signs.add(Sign.OVERLAP)
        if self._subagents and self._profile.cost_includes_subagents:
            self.note(Caveat.SHARED)
        self.on_loaded()
        command = words.strip().partition(" ")[0]
        self.prompts[request_id] = _Prompt(command.startswith("/"), command in self._profile.clear_commands)
        if not self.is_open:
            self.begin()
        return record

    def on_answer(self, request_id: object, result: Fields) -> InvocationUsage | None:
        """The response to a prompt. In protocol 2 it only says that the prompt was taken up, or refused."""
        if "messageId" in result and "stopReason" not in result:
            self._connection.protocol = 2
        if self._connection.protocol == 1:
            return self._finish(result, self._answered_by(request_id))
        if request_id not in self.prompts:
            return None
        if "stopReason" not in result:
            self.prompts[request_id].accepted = True
        elif Sign.RUNNING in self._signs:
            del self.prompts[request_id]
        else:
            return self._finish(result, [request_id])
        return None

    def withdraw(self, request_id: object) -> InvocationUsage | None:
        """A prompt and its response were delivered again."""
        self.prompts.pop(request_id, None)
        if not self.prompts:
            self.end()
        return None

    def on_permission(self, option_id: object) -> None:
        if matches(option_id, self._profile.clear_options):
            self._signs.add(Sign.CLEAR_APPROVED)

    def on_subagent(self, child: str, *, running: bool) -> None:
        if not running:
            self._subagents.discard(child)
        elif self._phase is not Phase.LOADING:
            self._subagents.add(child)
            if self.is_open:
                self._signs.add(Sign.SUBAGENT)

    def on_update(self, update: Fields) -> InvocationUsage | None:
        kind = update.get("sessionUpdate")
        if kind == "state_update":
            return self._on_state(update)
        if kind == "session_info_update":
            self._on_info(update)
            return None
        if not self.is_open:
            knows_its_prompts = self._connection.hears_client or self._connection.protocol > 1
            if knows_its_prompts and (Sign.GAP not in self._signs or self._phase is Phase.LOADING):
                return self._on_spend_while_idle(update)
            if kind == "tool_call_update":  # it may follow the response
                return None
            self.begin()  # the prompt was not heard
        self._signs.add(Sign.WORK)
        if kind == "usage_update":
            self._on_gauge(update)
        elif kind == "agent_message_chunk":
            self._count_chunk(update)
        else:  # a tool call or a compaction, which protocol 2 shows only as updates
            self._signs.add(Sign.SEVERAL_REQUESTS)
            if matches(update.get("title"), self._profile.subagent_tools):
                self._signs.add(Sign.SUBAGENT)
        return None

    @override
    def note_gap(self) -> None:
        super().note_gap()
        self._signs.add(Sign.GAP)
        for prompt in self.prompts.values():
            prompt.maybe_answered = True
        if self._profile.lags_after_cancel:
            self._phase = Phase.LAGGING

    @override
    def close(self) -> InvocationUsage | None:
        if self._subagents and not self.is_open:
            self.begin(unprompted=True)
        self._subagents.clear()
        return super().close()

    @override
    def pending(self) -> InvocationUsage | None:
        self.agent = self._connection.agent
        record = super().pending()
        if record and record.cost is not None and self._profile is UNKNOWN:
            return record.model_copy(update={"cost_caveat": Caveat.APPROXIMATE})
        return record

    @override
    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        self.agent = self._connection.agent
        if self._sends_cost and (self._profile is UNKNOWN or self._phase is Phase.LAGGING):
            self.note(Caveat.APPROXIMATE, "cost")
        self._signs = set()
        self.prompts = {}
        record = super().end(outcome, cut_short=cut_short)
        if self._profile.counts != "session":  # should another process know the agent better, this is no baseline
            self.rebase_tokens(None)
        return record

    def _answered_by(self, request_id: object) -> list[object]:
        if request_id not in self.prompts:
            if self._connection.hears_client:  # its request was lost, so the session is a guess
                self._signs.add(Sign.OVERLAP)
            return []
        for earlier_id, earlier in self.prompts.items():
            if earlier_id == request_id:
                break
            earlier.maybe_answered = True
        return [request_id]

    def _on_state(self, update: Fields) -> InvocationUsage | None:
        self._connection.protocol = 2
        state, is_running = update.get("state"), Sign.RUNNING in self._signs
        if state == "idle":
            accepted = [request_id for request_id, prompt in self.prompts.items() if prompt.accepted]
            has_lost_its_start = any(self.prompts[request_id].maybe_answered for request_id in accepted)
            if is_running or (has_lost_its_start and "stopReason" in update):  # any other is a snapshot
                return self._finish(update, accepted)
        elif state in _BUSY_STATES and not is_running and self._phase is not Phase.LOADING:
            self._signs.add(Sign.RUNNING)
            if self.prompts:
                next(iter(self.prompts.values())).accepted = True
            else:
                self.begin(unprompted=self._connection.hears_client)
        return None

    def _on_info(self, update: Fields) -> None:
        # codex-acp 2.13.0 ends a failed prompt with "end_turn" in protocol 1.
        status = fields(fields(fields(update.get("_meta")).get("codex")).get("threadStatus"))
        if status.get("type") == "systemError" and (self.is_open or not self._connection.hears_client):
            self._signs.add(Sign.FAILURE)

    def _on_gauge(self, update: Fields) -> None:
        if update.get("cost") is not None:
            self._count_cost(fields(update["cost"]))
        elif update.get("used") == 0 and self._profile.clear_options:
            self._on_empty_context()
        if fields(fields(update.get("_meta")).get("_claude/origin")).get("kind") in _NOT_THE_USER:
            if self._connection.protocol == 1:
                self._signs.add(Sign.BACKGROUND)
            elif not self.prompts:
                self.begin(unprompted=True)

    def _on_empty_context(self) -> None:
        """claude-agent-acp 0.101.0 restarts the cost total here, after a plan is approved with a cleared context."""
        if Sign.CLEAR_APPROVED in self._signs:
            self._signs.remove(Sign.CLEAR_APPROVED)
            self.rebase_cost(0.0)
        elif not self._connection.hears_client:
            self.doubt("cost")

    def _count_cost(self, cost: Fields) -> None:
        currency = cost.get("currency")
        if isinstance(currency, str) and currency != "USD":
            return
        self._sends_cost = True
        amount = cost.get("amount") if currency == "USD" else None
        if amount is None:
            self.note(Caveat.INVALID, "cost")
        self.observe_cost(amount)

    def _count_chunk(self, update: Fields) -> None:
        meta = fields(update.get("_meta"))
        if meta.get("parentToolCallId"):
            self._signs.add(Sign.SUBAGENT)
        # A chunk has no id, but its counts and its duration tell it from any other.
        self.add(
            self._read(meta.get("usage")), request_id=repr((meta.get("usage"), meta.get("durationMs"))), apart=True
        )

    def _on_spend_while_idle(self, update: Fields) -> InvocationUsage | None:
        """Outside any prompt, a figure is history, a replayed baseline, or spend that belongs to no prompt."""
        if update.get("sessionUpdate") == "agent_message_chunk" and self._phase is not Phase.LOADING:
            self.begin(unprompted=True)
            self._count_chunk(update)
            return self.end()
        cost = fields(update.get("cost"))
        amount = as_cost(cost.get("amount"))
        if amount is None or cost.get("currency") != "USD":
            return None
        before = self.baseline.cost
        if before is None or amount < before or self._phase in (Phase.LOADING, Phase.REOPENED):
            self.rebase_cost(amount)
        elif amount > before:
            self.begin(unprompted=True)
            self._count_cost(cost)
            return self.end()
        return None

    def _finish(self, end: Fields, request_ids: list[object]) -> InvocationUsage:
        """End the invocation of these prompts with a response, an idle state, or an error's stand-in."""
        ended = [self.prompts.pop(request_id) for request_id in request_ids]
        waiting, signs = self.prompts, self._signs
        outcome = self._outcome(end)
        usage = self._count_tokens(end)
        self._flag_what_is_left_out(outcome, ended, has_usage=usage is not None)
        clears = any(prompt.clears for prompt in ended)
        if clears and self._sends_cost:
            self.note(Caveat.COUNTER_RESET, "cost")
        record = self.end(outcome)

        # Without the client's side, a clearing command shows only as a prompt in which nothing was counted.
        counted_nothing = not (record.tokens and record.tokens.total)
        may_clear = bool(self._profile.clear_commands) and not self._connection.hears_client and counted_nothing
        self._move_on(outcome, signs, clears=clears, may_clear=may_clear)
        if waiting:
            self.prompts = waiting
            self._signs = signs & {Sign.OVERLAP}
            self.begin()
        return record

    def _outcome(self, end: Fields) -> Outcome:
        reason = end.get("stopReason")
        if reason == "cancelled":
            return Outcome.CANCELLED
        return Outcome.FAILED if reason == "error" or Sign.FAILURE in self._signs else Outcome.COMPLETED

    def _move_on(self, outcome: Outcome, signs: set[Sign], *, clears: bool, may_clear: bool) -> None:
        """What an invocation's end means for the running totals and the phase."""
        is_lagging = self._phase is Phase.LAGGING or (outcome is Outcome.CANCELLED and self._profile.lags_after_cancel)
        if clears and outcome is Outcome.COMPLETED:
            self.start(resumed=False)
        elif clears or (may_clear and Sign.WORK not in signs and outcome is Outcome.COMPLETED):
            self.reset()
        elif may_clear:
            self.doubt("tokens")
        elif Sign.OVERLAP in signs:  # an agent may count the later prompt with the one after both
            self.miss("tokens")
        self._phase = Phase.LAGGING if is_lagging else Phase.IN_USE
        self._process = self._connection.process

    def _read(self, usage: object) -> TokenUsage | None:
        try:
            tokens, fits_total = interpret(usage, self._profile)
        except UsageError:
            self.note(Caveat.INVALID, "tokens")
            return None
        is_known = self._profile is not UNKNOWN and self._profile.counts != "nothing"
        if not (is_known and fits_total and self._profile.reports_cache) or self._phase is Phase.LAGGING:
            self.note(Caveat.APPROXIMATE, "tokens")
        return tokens

    def _count_tokens(self, end: Fields) -> TokenUsage | None:
        if end.get("usage") is None:
            if self._profile.counts == "session":
                self.miss("tokens")
            return None
        if self._profile.counts == "chunks" and self.counted_by_model:  # a later version may say it both ways
            return None
        tokens = self._read(end["usage"])
        if self._profile.counts == "session":
            self.observe_tokens(tokens)
        elif tokens and self._profile.counts == "last_request":
            self._count_last_request(end, tokens)
        elif tokens:
            self._count_prompt(end, tokens)
        self._sends_usage = True
        return tokens

    def _count_last_request(self, end: Fields, tokens: TokenUsage) -> None:
        is_the_later_prompts = Sign.OVERLAP in self._signs and self.prompts  # whose response repeats it
        if Sign.SEVERAL_REQUESTS in self._signs or is_the_later_prompts:
            self.note(Caveat.PARTIAL, "tokens")
        if not is_the_later_prompts:
            self.add(tokens, model=self._only_model(end), apart=True)

    def _count_prompt(self, end: Fields, tokens: TokenUsage) -> None:
        rows = quota_rows(end) if self._profile.quota_rows == "fuller" else []
        if not rows:
            self.add_sum(tokens, model=self._only_model(end))
            return
        try:
            parts = [(model, fuller_row(row)) for model, row in rows]
            if not covers(sum_tokens([part for _, part in parts]), tokens):
                self.note(Caveat.PARTIAL, "tokens")
        except UsageError:
            self.note(Caveat.INVALID, "tokens")
            return
        for model, part in parts:
            self.add_sum(part, model=model)
        # claude-agent-acp 0.69.0 has no rows, and in 0.101.0 the first ones after a resume omit subagents.
        if self._phase is not Phase.REOPENED:
            self._signs.add(Sign.SUBAGENTS_COUNTED)

    def _only_model(self, end: Fields) -> str | None:
        rows = quota_rows(end) if self._profile.quota_rows != "ignored" else []
        return rows[0][0] if len(rows) == 1 else None

    def _flag_what_is_left_out(self, outcome: Outcome, ended: list[_Prompt], *, has_usage: bool) -> None:
        profile, signs = self._profile, self._signs
        usually_has_usage = self._sends_usage or (profile is not UNKNOWN and profile.counts != "nothing")
        is_answer = outcome is Outcome.COMPLETED and any(not prompt.is_command for prompt in ended)
        needs_usage = usually_has_usage or outcome is not Outcome.COMPLETED
        if (Sign.WORK in signs or is_answer) and (has_usage or needs_usage):
            self.note_answer()
        if outcome is Outcome.CANCELLED:  # no agent reports a request that it aborted
            self._note_both(Caveat.PARTIAL)
        if Sign.OVERLAP in signs:
            self._note_both(Caveat.APPROXIMATE)
        if Sign.BACKGROUND in signs:
            self.note(Caveat.PARTIAL, "tokens")
        if Sign.SUBAGENT in signs:
            self.keep_unnamed()
            if not (profile.usage_includes_subagents or Sign.SUBAGENTS_COUNTED in signs):
                self.note(Caveat.PARTIAL, "tokens")
            if self._sends_cost and not profile.cost_includes_subagents:
                self.note(Caveat.PARTIAL, "cost")

    def _note_both(self, caveat: Caveat) -> None:
        self.note(caveat, None if self._sends_cost else "tokens")
