"""What the messages of one ACP session mean.

Tokens come with the end of a prompt: its response in protocol 1, the idle state that follows a running one in
protocol 2. Cost is a running total in `usage_update`, whose `used` is a gauge of the context and never spend.
"""

from typing_extensions import override

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount
from turnmeter.adapters.claude.usage import is_not_the_users
from turnmeter.kit import Baseline, Fields, as_cost, dig, fields, has_tokens

from ._counting import Counting, Ending
from ._profiles import UNKNOWN, AcpProfile, matches
from ._prompts import WaitingPrompt, WaitingPrompts
from ._signs import Peers, SessionPhase, Sign

_BUSY_STATES = ("running", "requires_action")
# claude-agent-acp answers the client's prompt with a turn that has one of these origins.
_ORIGINS_OF_A_PROMPT = ("channel", "auto-continuation")


class AcpSession(SessionAccount):
    def __init__(self, harness: str, session_id: str | None, peers: Peers) -> None:
        super().__init__(harness, session_id=session_id)
        self.prompts = WaitingPrompts()
        self._peers = peers
        self._process: int | None = None  # the process in which the last prompt ended
        self._phase = SessionPhase.NEW
        self._signs: set[Sign] = set()
        self._subagents: set[str] = set()  # the subagents that are running
        self._saved_baseline: Baseline | None = None
        self._counting = Counting(self, peers)

    @property
    def _profile(self) -> AcpProfile:
        return self._peers.profile

    @property
    def is_in_this_process(self) -> bool:
        return self._process == self._peers.process

    @override
    def start(self, *, resumed: bool | None, saved: Baseline | None = None) -> None:
        self._phase = SessionPhase.NEW if resumed is False else SessionPhase.REOPENED
        self._saved_baseline = saved
        super().start(resumed=resumed, saved=saved)
        if self._profile.totals_survive_reload or saved is None:
            return
        if resumed is None and self.first_step:  # A ledger's run may have joined a warm process, with no reload.
            self.first_step.restarts = self._profile.totals_restart_with_process
            self.first_step.may_restart = True
        else:
            super().start(resumed=resumed is not False)

    def on_profile(self) -> None:
        """`Meter.start` may have come before it was known whether a saved baseline holds."""
        if self._phase is SessionPhase.REOPENED and self._saved_baseline:
            self.start(resumed=True, saved=self._saved_baseline)

    def on_load(self) -> None:
        if self._phase is not SessionPhase.LAGGING:
            self._phase = SessionPhase.LOADING

    def on_loaded(self) -> None:
        if self._phase is SessionPhase.LOADING:
            self._phase = SessionPhase.REOPENED

    def on_prompt(self, request_id: object, words: str) -> InvocationUsage | None:
        if request_id in self.prompts:
            return None
        record = None
        if self.prompts.may_all_be_over:
            record = self.end(Outcome.UNFINISHED)
            self._signs.add(Sign.OVERLAP)  # The earlier prompts may also still be running.
        if self._would_overlap():
            self._signs.add(Sign.OVERLAP)
        if self._subagents and self._profile.cost_includes_subagents:
            self.note(Caveat.SHARED)
        self.on_loaded()
        first_word = words.strip().partition(" ")[0]
        self.prompts[request_id] = WaitingPrompt(
            is_command=first_word.startswith("/"), clears=first_word in self._profile.clear_commands
        )
        if not self.is_open:
            self.begin()
        return record

    def _would_overlap(self) -> bool:
        """Whether a prompt that is sent now would share its figures with one that is running."""
        if self._profile.separates_prompts and self._peers.protocol == 1:
            return False
        return bool(self.prompts) or Sign.RUNNING in self._signs

    def on_answer(self, request_id: object, result: Fields) -> InvocationUsage | None:
        """The response to a prompt. In protocol 2 it only says that the prompt was taken up, or refused."""
        if "messageId" in result and "stopReason" not in result:
            self._peers.protocol = 2
        if self._peers.protocol == 1:
            return self._finish(result, self._take_answered(request_id))
        if request_id not in self.prompts:
            return None
        if "stopReason" not in result:
            self.prompts[request_id].accepted = True
        elif Sign.RUNNING in self._signs:
            del self.prompts[request_id]
        else:
            return self._finish(result, [self.prompts.pop(request_id)])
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
        elif self._phase is not SessionPhase.LOADING:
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
            if self._is_surely_idle():
                return self._on_spend_while_idle(update)
            if kind == "tool_call_update":  # A tool's last update may follow the response.
                return None
            self.begin()  # The prompt was not heard.
        self._signs.add(Sign.WORK)
        if kind == "usage_update":
            self._on_gauge(update)
        elif kind == "agent_message_chunk":
            self._count_chunk(update)
        else:  # The update is of a tool call or a compaction, which protocol 2 shows in no other way.
            self._signs.add(Sign.SEVERAL_REQUESTS)
            if matches(update.get("title"), self._profile.subagent_tools):
                self._signs.add(Sign.SUBAGENT)
        return None

    def _is_surely_idle(self) -> bool:
        """With no invocation open, whether no prompt can have started unheard."""
        shows_prompts = self._peers.hears_client or self._peers.protocol > 1
        if not shows_prompts:
            return False
        return Sign.GAP not in self._signs or self._phase is SessionPhase.LOADING

    @override
    def note_gap(self) -> None:
        super().note_gap()
        self._signs.add(Sign.GAP)
        self.prompts.note_gap()
        if self._profile.lags_after_cancel:
            self._phase = SessionPhase.LAGGING

    @override
    def close(self) -> InvocationUsage | None:
        if self._subagents and not self.is_open:
            self.begin(unprompted=True)
        self._subagents.clear()
        return super().close()

    @override
    def pending(self) -> InvocationUsage | None:
        self.agent = self._peers.agent
        record = super().pending()
        if record is None:
            return None
        if record.cost is not None and self._profile is UNKNOWN:
            return record.model_copy(update={"cost_caveat": Caveat.APPROXIMATE})
        return record

    @override
    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        self.agent = self._peers.agent
        is_cost_in_doubt = self._profile is UNKNOWN or self._phase is SessionPhase.LAGGING
        if self._counting.sends_cost and is_cost_in_doubt:
            self.note(Caveat.APPROXIMATE, "cost")
        self._signs = set()
        self.prompts = WaitingPrompts()
        record = super().end(outcome, cut_short=cut_short)
        if self._profile.counts != "session":
            # No running total was kept. A state that said zero would mislead a meter whose profile expects one.
            self.rebase_tokens(None)
        return record

    def _take_answered(self, request_id: object) -> list[WaitingPrompt]:
        if request_id in self.prompts:
            return [self.prompts.take_answered(request_id)]
        if self._peers.hears_client:  # The response's request was lost, so its session is a guess.
            self._signs.add(Sign.OVERLAP)
        return []

    def _on_state(self, update: Fields) -> InvocationUsage | None:
        self._peers.protocol = 2
        state = update.get("state")
        if state == "idle":
            return self._on_idle(update)
        if state in _BUSY_STATES:
            self._on_busy()
        return None

    def _on_idle(self, update: Fields) -> InvocationUsage | None:
        """An idle state that follows no running one is a snapshot, and ends nothing."""
        has_lost_its_start = self.prompts.may_have_run_unseen and "stopReason" in update
        if Sign.RUNNING in self._signs or has_lost_its_start:
            return self._finish(update, self.prompts.take_accepted())
        return None

    def _on_busy(self) -> None:
        if Sign.RUNNING in self._signs or self._phase is SessionPhase.LOADING:
            return
        self._signs.add(Sign.RUNNING)
        if self.prompts:
            self.prompts.accept_oldest()
        else:
            self.begin(unprompted=self._peers.hears_client)

    def _on_info(self, update: Fields) -> None:
        """codex-acp 2.13.0 ends a failed prompt with "end_turn" in protocol 1, so only its status shows the failure."""
        status = dig(update, "_meta", "codex", "threadStatus")
        if status.get("type") != "systemError":
            return
        may_be_in_a_prompt = self.is_open or not self._peers.hears_client
        if may_be_in_a_prompt:
            self._signs.add(Sign.FAILURE)

    def _on_gauge(self, update: Fields) -> None:
        if update.get("cost") is not None:
            self._counting.on_cost(fields(update["cost"]))
        elif update.get("used") == 0 and self._profile.clear_options:
            self._on_empty_context()
        origin = dig(update, "_meta", "_claude/origin")
        if is_not_the_users(origin) and origin["kind"] not in _ORIGINS_OF_A_PROMPT:
            if self._peers.protocol == 1:
                self._signs.add(Sign.BACKGROUND)
            elif not self.prompts:
                self.begin(unprompted=True)

    def _on_empty_context(self) -> None:
        """claude-agent-acp 0.101.0 restarts the cost total here, after a plan is approved with a cleared context."""
        if Sign.CLEAR_APPROVED in self._signs:
            self._signs.remove(Sign.CLEAR_APPROVED)
            self.rebase_cost(0.0)
        elif not self._peers.hears_client:
            self.doubt("cost")

    def _count_chunk(self, update: Fields) -> None:
        meta = fields(update.get("_meta"))
        if meta.get("parentToolCallId"):
            self._signs.add(Sign.SUBAGENT)
        self._counting.on_chunk(meta, self._phase)

    def _on_spend_while_idle(self, update: Fields) -> InvocationUsage | None:
        """Outside any prompt, a figure is history, a replayed baseline, or spend that belongs to no prompt."""
        if update.get("sessionUpdate") == "agent_message_chunk" and self._phase is not SessionPhase.LOADING:
            self.begin(unprompted=True)
            self._count_chunk(update)
            return self.end()
        cost = fields(update.get("cost"))
        amount = as_cost(cost.get("amount"))
        if amount is None or cost.get("currency") != "USD":
            return None
        before = self.baseline.cost
        is_replayed = self._phase in (SessionPhase.LOADING, SessionPhase.REOPENED)
        if is_replayed or before is None or amount < before:
            self.rebase_cost(amount)
        elif amount > before:
            self.begin(unprompted=True)
            self._counting.on_cost(cost)
            return self.end()
        return None

    def _finish(self, end: Fields, ended: list[WaitingPrompt]) -> InvocationUsage:
        """End the invocation of these prompts with a response, an idle state, or an error's stand-in."""
        waiting, signs = self.prompts, self._signs  # `end` replaces both.
        outcome = self._outcome(end)
        if outcome is Outcome.CANCELLED:
            signs.add(Sign.CANCEL)
        is_for_a_model = any(not prompt.is_command for prompt in ended)
        self._counting.on_end(Ending(end, outcome, signs, self._phase, is_for_a_model, others_wait=bool(waiting)))
        clears = any(prompt.clears for prompt in ended)
        if clears and self._counting.sends_cost:
            self.note(Caveat.COUNTER_RESET, "cost")
        record = self.end(outcome)

        next_phase = self._phase_after(outcome)
        self._carry_totals_past(record, signs, clears=clears)
        self._phase = next_phase
        self._process = self._peers.process
        if waiting:
            self.prompts = waiting
            self._signs = signs & {Sign.OVERLAP}
            self.begin()
        return record

    def _outcome(self, end: Fields) -> Outcome:
        reason = end.get("stopReason")
        if reason == "cancelled":
            return Outcome.CANCELLED
        if reason == "error" or Sign.FAILURE in self._signs:
            return Outcome.FAILED
        return Outcome.COMPLETED

    def _phase_after(self, outcome: Outcome) -> SessionPhase:
        starts_to_lag = outcome is Outcome.CANCELLED and self._profile.lags_after_cancel
        if starts_to_lag or self._phase is SessionPhase.LAGGING:
            return SessionPhase.LAGGING
        return SessionPhase.IN_USE

    def _carry_totals_past(self, record: InvocationUsage, signs: set[Sign], *, clears: bool) -> None:
        """Say what the invocation that has ended did to the running totals."""
        is_completed = record.outcome is Outcome.COMPLETED
        if clears:
            if is_completed:
                self.start(resumed=False)
            else:
                self.reset()
        elif self._may_have_cleared(record):
            if is_completed and Sign.WORK not in signs:
                self.reset()
            else:
                self.doubt("tokens")
        elif Sign.OVERLAP in signs:  # An agent may count the later prompt with the one after both.
            self.miss("tokens")

    def _may_have_cleared(self, record: InvocationUsage) -> bool:
        """Without the client's side, a clearing command shows only as a prompt in which nothing was counted."""
        if self._peers.hears_client or not self._profile.clear_commands:
            return False
        return not has_tokens(record.tokens)
