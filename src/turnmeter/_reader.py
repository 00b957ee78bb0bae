"""What an adapter is, and the part of reading a stream that is the same for every harness."""

import re
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from ._account import SessionAccount
from ._cumulative import Baseline
from ._invocation import InvocationUsage, Outcome
from ._shapes import Fields, fields
from ._usage import TokenUsage

A = TypeVar("A", bound=SessionAccount, default=SessionAccount)
K = TypeVar("K", bound=Hashable)
V = TypeVar("V", default=None)


class SessionRequired(TypeError):
    """The caller's mistake, unlike every other error that arises while a message is read."""

    def __init__(self, what: str) -> None:
        super().__init__(f"{what} names no session: pass session_id=")


class Recent(OrderedDict[K, V], Generic[K, V]):
    """The latest entries put in it, so that remembering what was seen takes bounded memory."""

    def put(self, key: K, value: V) -> None:
        self[key] = value
        if len(self) > 1024:
            self.popitem(last=False)


class Reader(ABC, Generic[A]):
    """Reads one connection's messages into verbs on its sessions' accounts. A subclass supplies `read`."""

    noise: ClassVar[re.Pattern[str]] = re.compile(r"\s*\Z")
    """Matches the start of lines that are not worth parsing, such as text deltas."""

    def __init__(self, harness: str, resumed: bool | None, saved: Mapping[str, Baseline]) -> None:
        self.harness = harness
        self.resumed = resumed
        self.accounts: dict[str | None, A] = {}
        self._saved = dict(saved)
        self._closed: Recent[str, Baseline] = Recent()
        self._missed = False

    @abstractmethod
    def read(self, message: Fields, session_id: str | None) -> InvocationUsage | None:
        """Take one message, with the session that the caller named, and return the record that it ends."""

    @staticmethod
    def recognizes(message: Fields) -> bool:
        """Whether only this harness could have sent the message. The command picks its adapter by this."""
        return False

    def unwrap(self, message: object, session_id: str | None) -> Fields:
        """An SDK's object, as the message that `read` takes."""
        return fields(message)

    def new_account(self, session_id: str | None) -> A:
        """Make a session's account. Override it to keep more about a session in a subclass."""
        return SessionAccount(self.harness, session_id=session_id)  # type: ignore[return-value]

    def implied_session(self) -> str | None:
        """The session that `Meter.end` means if it names none."""
        names = [name for name, account in self.accounts.items() if account.is_open] or [*self.accounts] or [None]
        if len(names) > 1:
            raise SessionRequired("With several sessions, end()")
        return names[0]

    def account(self, session_id: str | None) -> A:
        """A session's account, started as the meter's `resumed` and `state` say if it is new."""
        return self.accounts.get(session_id) or self.start(session_id, resumed=self.resumed)

    def start(self, session_id: str | None, *, resumed: bool | None) -> A:
        """A session's account, with its totals at zero or, if `resumed`, where they were last seen."""
        saved = self.baseline(session_id)
        if session_id not in self.accounts:
            self.accounts[session_id] = self.new_account(session_id)
        account = self.accounts[session_id]
        account.start(resumed=resumed, saved=saved)
        if self._missed:
            self._missed = False
            account.miss()
        return account

    def baseline(self, session_id: str | None) -> Baseline | None:
        """Where a session's totals were last seen, in this process or an earlier one."""
        if account := self.accounts.get(session_id):
            return account.baseline
        return None if session_id is None else self._closed.get(session_id) or self._saved.get(session_id)

    def retire(self, session_id: str | None) -> InvocationUsage | None:
        """Let go of a session that the harness has closed. Its baseline is kept while it is among the latest."""
        account = self.accounts.pop(session_id, None)
        if account is None:
            return None
        record = account.end(Outcome.UNFINISHED) if account.is_open else None
        if session_id is not None:
            self._saved.pop(session_id, None)
            self._closed.put(session_id, account.baseline)
        return record

    def _forget(self, session_id: str) -> InvocationUsage | None:
        """Let go of a session and of its baseline."""
        record = self.retire(session_id)
        self._saved.pop(session_id, None)
        self._closed.pop(session_id, None)
        return record

    def _miss(self) -> None:
        """A message was unreadable. It may have held any session's total, even that of one not seen yet."""
        self._missed = True
        for account in self.accounts.values():
            account.miss()

    def _baselines(self) -> dict[str, Baseline]:
        live = {name: account.baseline for name, account in self.accounts.items() if name is not None}
        return {**self._saved, **self._closed, **live}


@dataclass(frozen=True)
class Adapter:
    """A name, a function from one native usage object to tokens and, for a harness, a reader of its stream."""

    name: str
    normalize: Callable[..., TokenUsage | None]
    reader: type[Reader[Any]] | None = None
