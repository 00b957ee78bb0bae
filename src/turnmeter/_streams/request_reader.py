"""A reader for harnesses that report each request between a start and an end.

A session has an account only while an invocation is open in it, so memory is flat on a stream that never ends.

| The session is | A start | A request | An end |
|---|---|---|---|
| idle | opens it | opens it in mid-stream, as `partial` | is a repeat, or else an absent and `partial` record |
| open | ends it, and opens the next | is counted | gives the record |

A prompt that completed with no request, or with only a refusal, is absent and `partial`.

A child's requests go to the invocation that adopted it. Once that has ended, they go to an `unprompted` record.
"""

from collections.abc import Mapping
from datetime import datetime

from typing_extensions import TypeVar, override

from .._accounting.account import SessionAccount
from .._accounting.steps import Baseline
from .._values.recent import Recent
from .._values.records import Caveat, InvocationUsage, Outcome
from .._values.tokens import TokenUsage, has_tokens
from .reader import Reader


class RequestAccount(SessionAccount):
    """The open invocation of one session, or of one child."""

    def __init__(self, harness: str, *, session_id: str | None = None) -> None:
        super().__init__(harness, session_id=session_id)
        self.outcome = Outcome.COMPLETED
        """How the invocation will have ended, for harnesses that tell of an error before the end."""
        self.is_whole = False
        """Whether the input could end here and the invocation be complete."""
        self._has_requests = False
        self._parent: RequestAccount | None = None
        self._parent_key: str | None = None  # The key outlasts the parent's invocation.
        self._is_child = False

    @override
    def end(self, outcome: Outcome | str = "completed", *, cut_short: bool = False) -> InvocationUsage:
        if outcome == "cancelled":  # no harness reports the request that it aborted
            cut_short = True
        if outcome == "completed" and not self._is_child:  # a model answered, even if no request of it was understood
            self.note_answer()
        return super().end(outcome, cut_short=cut_short)

    @override
    def close(self) -> InvocationUsage | None:
        if self._payer() is not self:  # the payer's record tells that work was unfinished
            self._payer().is_whole = False
            self.is_open = False
        if self.is_open and self.is_whole:
            return self.end(self.outcome)
        return super().close()

    @override
    def pending(self) -> InvocationUsage | None:
        return super().pending() if self._payer() is self else None

    def _is_another_than(self, invocation_id: str | None) -> bool:
        if self._has_requests:
            return True
        if not invocation_id or not self.invocation_id:
            return False
        return invocation_id != self.invocation_id

    def _payer(self) -> "RequestAccount":
        """The outermost invocation that is still open among this one and those that adopted it."""
        payer, ancestor = self, self._parent
        while ancestor:
            if ancestor.is_open:
                payer = ancestor
            ancestor = ancestor._parent
        return payer


R = TypeVar("R", bound=RequestAccount, default=RequestAccount)


class RequestReader(Reader[R]):
    """A reader whose `read` only says what each message is: a start, a request or an end.

    Repeats, lost messages, missing ends and child sessions are handled here. A session's key is its id, or for a
    child any name that is unique on the connection.
    """

    def __init__(self, harness: str, resumed: bool | None, saved: Mapping[str, Baseline]) -> None:
        super().__init__(harness, resumed, saved)
        self._meter_connection.needs_baselines = False
        self._last_ended: Recent[str | None, str | None] = Recent(is_in_use=self.is_at_work)  # by session

    @override
    def new_account(self, session_id: str | None) -> R:
        return RequestAccount(self.harness, session_id=session_id)  # type: ignore[return-value]

    def is_open(self, key: str | None) -> bool:
        """Whether an invocation is open in the session."""
        return key in self.accounts and self.accounts[key].is_open

    def is_at_work(self, key: str | None) -> bool:
        """Whether an invocation is open in the session, or a child of it still runs."""
        if self.is_open(key):
            return True
        return any(account._is_child and account._parent_key == key for account in self.accounts.values())

    def on_start(
        self, key: str | None, invocation_id: str | None = None, *, at: datetime | None = None, queued: bool = False
    ) -> InvocationUsage | None:
        """An invocation starts. One that is open has lost its end, unless this prompt was `queued` behind it.

        An open one that has made no request yet is this same invocation and takes the id, unless it has another.
        """
        record = None
        if self.is_open(key) and self.accounts[key]._is_another_than(invocation_id):
            if queued:
                record = self.on_end(key, at=at)
            else:
                record = self.on_end(key, Outcome.UNFINISHED)
        account = self._open_or_going_on(key)
        if not account._is_child:
            account.begin(invocation_id or account.invocation_id)
        account.describe(started_at=at)
        return record

    def on_work(self, key: str | None) -> R:
        """The session is at work. Return its account, which is `partial` if the start was missed."""
        if self.is_open(key):
            return self.account(key)
        account = self._open(key)
        account.note(Caveat.PARTIAL)
        return account

    def on_request_start(self, key: str | None, request_id: str = "") -> None:
        """A request begins. If it never reports, or another with its id begins first, the figures are `partial`."""
        account = self.on_work(key)
        if request_id in account._expected:
            account._payer().note(Caveat.PARTIAL)
        account._expected.add(request_id)
        account._has_requests = True

    def on_request(
        self,
        key: str | None,
        tokens: TokenUsage | None,
        *,
        model: str | None = None,
        cost: object = None,
        request_id: str = "",
        is_sum: bool = False,
        service_tier: str | None = None,
    ) -> None:
        """A request reports, or several do as a sum. `None` tokens were unreported or unreadable."""
        payer = self._settle(key, request_id)
        if self.accounts[key]._is_child and not model:
            payer.keep_unnamed()
        if is_sum:
            payer.add_sum(tokens if has_tokens(tokens) else None, model=model, cost=cost)
            payer.describe(service_tier=service_tier)
        else:
            payer.add(tokens, model=model, cost=cost, apart=True, service_tier=service_tier)

    def on_refusal(self, key: str | None, request_id: str = "") -> None:
        """The provider refused a request, which billed nothing."""
        self._settle(key, request_id).refuse()

    def on_uncounted_work(self, key: str | None) -> None:
        """Something was billed that the harness does not report."""
        self.on_work(key)._payer().note(Caveat.PARTIAL)

    def on_child(self, key: str, parent: str | None, *, is_session: bool = False) -> None:
        """A subagent or other side work starts. A record of its own has the parent's id, unless it `is_session`."""
        if self.is_open(key):
            return
        child = self._open(key)
        child.session_id = key if is_session else parent
        child._is_child = True
        child._parent_key = parent
        if self.is_open(parent):
            child._parent = self.accounts[parent]
            child.begin(unprompted=True, parent_id=child._payer().invocation_id)
        else:
            child.begin(unprompted=True, parent_id=self._last_ended.get(parent))

    def on_notice(self, key: str | None, parent_id: str | None = None) -> None:
        """The open invocation, or a new one, is the turn that the end of background work sets off."""
        account = self._open_or_going_on(key)
        if key not in self._last_ended:  # whatever started that work was missed
            account.note(Caveat.PARTIAL)
        account.begin(account.invocation_id, unprompted=True, parent_id=parent_id or self._last_ended.get(key))

    def on_end(
        self, key: str | None, outcome: Outcome | None = None, *, at: datetime | None = None
    ) -> InvocationUsage | None:
        """An invocation or a child ends, by default with its account's `outcome`. Return its record, if it has one."""
        if not self.is_open(key) and key in self._last_ended:
            return None
        account = self.on_work(key)
        del self.accounts[key]
        self._last_ended.put(key, account.invocation_id)
        outcome = outcome or account.outcome
        if outcome == "cancelled":
            self._cancel_children(account)
        payer = account._payer()
        account.describe(ended_at=at)
        record = account.end(outcome)
        if payer is account:
            return record
        payer.absorb(record)  # The payer has the subagent's requests already, and now takes its caveats.
        return None

    @override
    def abandon(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        self.rename(None, session_id)  # the caller may name what the messages did not
        self.on_uncounted_work(session_id)
        return self.on_end(session_id, outcome)

    @override
    def end_whole(self, session_id: str | None, outcome: Outcome) -> InvocationUsage | None:
        self.rename(None, session_id)
        if not self.is_open(session_id):
            return None
        return self.on_end(session_id, outcome)

    @override
    def implied_session(self) -> str | None:
        keys = [key for key, account in self.accounts.items() if account.is_open and not account._is_child]
        return keys[0] if len(keys) == 1 else super().implied_session()

    @override
    def note_gap(self) -> None:
        # Where another session's start was lost, that shows as work without one.
        self._meter_connection.has_had_gap = True
        self._meter_connection.gap_awaits_a_session = not any(account.is_open for account in self.accounts.values())
        for account in self.accounts.values():
            if account.is_open:
                account.note_gap()

    def _open_or_going_on(self, key: str | None) -> R:
        if self.is_open(key):
            return self.account(key)
        return self._open(key)

    def _open(self, key: str | None) -> R:
        self.accounts.pop(key, None)  # children know an invocation by its account, so each gets a new one
        account = self.account(key)
        account.begin()
        return account

    def _settle(self, key: str | None, request_id: str) -> RequestAccount:
        account = self.on_work(key)
        account._expected.discard(request_id)
        account._has_requests = True
        return account._payer()

    def _cancel_children(self, parent: RequestAccount) -> None:
        """An abort stops them too, and their own ends may come later or never."""
        for key, child in [*self.accounts.items()]:
            if child._parent is parent:
                self.on_end(key, Outcome.CANCELLED)
