"""What holds a block's requests back: the budgets and the ledger's runs of the block and of those around it."""

import asyncio
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Protocol

from .._values.money import to_dollars
from .._values.records import InvocationUsage
from ..budget import Budget

_MOST_BLIND = 3  # One request with no figure may be a timeout. So many in a row are spend that no limit can bound.
_PATIENCE = 5  # How many seconds a request waits for the ledger's database. After that, the last answer stands.


class Stopped(Exception):
    """Raised by a block in which a limit held a request back."""


class Run(Protocol):
    """What the tap needs of a run of `Ledger.track`."""

    @property
    def is_over(self) -> bool: ...

    @property
    def remaining(self) -> float | None: ...

    def feed(self, message: object) -> InvocationUsage | None: ...

    async def flush(self) -> None: ...


@dataclass(frozen=True)
class Limits:
    budgets: frozenset[Budget] = frozenset()
    runs: frozenset[Run] = frozenset()
    runs_on_a_loop: frozenset[Run] = frozenset()  # those whose block began on an event loop

    def with_budget(self, budget: Budget) -> "Limits":
        return replace(self, budgets=self.budgets | {budget})

    def with_run(self, run: Run) -> "Limits":
        limits = replace(self, runs=self.runs | {run})
        if _is_on_a_loop():
            return replace(limits, runs_on_a_loop=self.runs_on_a_loop | {run})
        return limits

    async def refresh(self) -> None:
        """A run of `async with` knows others' spend only as it last read it, which after a long tool call is old."""
        for run in self.runs_on_a_loop:
            with suppress(Exception):  # A run whose database is down says that it is over.
                await asyncio.wait_for(run.flush(), _PATIENCE)

    def refresh_from_a_thread(self) -> None:
        """`refresh`, for a request that is not async. The loop's own thread must not wait for a database."""
        if self.runs_on_a_loop and not _is_on_a_loop():
            with closing(asyncio.new_event_loop()) as loop:  # `asyncio.run` would unset the thread's own loop.
                loop.run_until_complete(self.refresh())

    def reason_to_stop(self, blind_requests: int) -> str | None:
        """Why no request may be sent, after so many in a row that ended with no figure."""
        if any(run.is_over for run in self.runs):
            return "the ledger's run is over its limit"
        for budget in self.budgets:
            if reason := _why_used_up(budget, blind_requests):
                return reason
        if blind_requests >= _MOST_BLIND and self._cannot_count_the_blind():
            return f"{blind_requests} requests in a row reported no usage, and no budget's allowance counts for those"
        return None

    def _cannot_count_the_blind(self) -> bool:
        """Whether a limit would let requests with no figure go on for ever. A budget's allowance bounds a run too."""
        if self.budgets:
            return not all(budget._allowance for budget in self.budgets)
        return any(run.remaining is not None for run in self.runs)


def _why_used_up(budget: Budget, blind_requests: int) -> str | None:
    spent = budget.spent()
    spent += blind_requests * to_dollars(budget._allowance or 0)
    if spent == float("inf"):
        return (
            "the budget cannot count some spend. For a model with no price, give it prices=Prices(rates). For a stream"
            " of Chat Completions, ask for stream_options={'include_usage': True}. Or give it an allowance="
        )
    if spent >= budget.limit:
        return f"the budget of {budget.limit} is used up"
    return None


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
