"""One run's invocations, in memory: from its meter's records to parts, and what they count for. It does no I/O."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from os import PathLike
from typing import NamedTuple
from uuid import uuid4

from .._accounting.place import Place, Places
from .._accounting.steps import Baseline, in_doubt
from .._values.records import Caveat, InvocationUsage
from ._cut import record_of
from ._parts import MADE_UP, Part, name_by_counts, name_by_id, name_by_mark, session_of
from ._priced import Pricing, counted, has_counted
from ._rows import Stored
from ._starts import ZERO

logger = logging.getLogger("turnmeter")


@dataclass(frozen=True)
class Terms:
    """The arguments of `Ledger.track`, with amounts in units."""

    harness: str
    tenant: str
    session_id: str | None
    reserve: int
    lease: float
    logs: str | PathLike[str] | None
    model: str | None
    tags: dict[str, str]
    limit: int | None
    needs_admission: bool


class Batch(NamedTuple):
    """What one write has to store."""

    parts: dict[str, Part]
    gone: set[str]
    """The ids of parts that were open, and have neither ended nor stayed open."""


class Own:
    """A run's own parts. Until one is written, its record is cut from what the run has read of its session."""

    def __init__(self, terms: Terms, pricing: Pricing) -> None:
        self.run_id = uuid4().hex
        self.places = Places()
        self.promised: Baseline | None = None  # where the log says that the named session goes on
        self.named_session = session_of(terms.harness, terms.session_id)
        self.neighbours: dict[str | None, list[Part]] = {}  # of each session that has been read
        self._terms = terms
        self._pricing = pricing
        self._began = time.time()
        self._numbers = count(1)
        self._first_session: str | None = None

        # All of these are by the id that this run gave the part.
        self.parts: dict[str, Part] = {}
        self.records: dict[str, InvocationUsage] = {}
        self.unwritten: dict[str, Part] = {}
        self._gone: set[str] = set()
        self._counted: dict[str, int] = {}
        self._counted_as_written: dict[str, int] = {}
        self._open: dict[object, str] = {}  # the id of each of the meter's open invocations
        self.spent = 0
        self.spent_as_written = 0

        self._related = {self.named_session}  # the named session, and those that the stream made from it
        self._has_prompt_in_named_session = False
        self._strangers: set[str | None] = set()

    def blank(self, session_id: str | None, number: int = 0) -> Part:
        """A part of this run that has no record yet."""
        session = session_of(self._terms.harness, session_id) or self.named_session
        return Part(
            names=(f"{MADE_UP}{self.run_id}:{number}",),
            session=session,
            tags=self._terms.tags,
            source=None if session == self.named_session else self.named_session,
            is_resumed=self.named_session is not None,
            run_id=self.run_id,
            reserve=self._terms.reserve,
            began=self._began,
        )

    def sign(self) -> Part:
        """What admission leaves in the named session. The run's first part has the same id, and takes its place."""
        return self.blank(None, number=1)

    @property
    def finished(self) -> list[str]:
        open_ids = set(self._open.values())
        return [id for id in self.parts if id not in open_ids]

    @property
    def has_news(self) -> bool:
        return bool(self.unwritten or self._gone)

    # From the meter

    def take(self, ended: list[InvocationUsage], pending: list[InvocationUsage]) -> list[str]:
        """Bring the parts up to the meter's records. Return the id of each that has ended."""
        was_open, self._open = self._open, {}
        ids = []
        for record in ended:
            place = self.places.of(record)
            ids.append(self._take_one(record, place, was_open.pop(place.invocation, None), is_open=False))
        for session_id in self.places.resets:
            sign = self.blank(session_id, next(self._numbers)).having(is_a_reset=True, mark=in_doubt(ZERO))
            self.unwritten[sign.id] = sign
        for record in pending:
            place = self.places.of(record)
            id = was_open.pop(place.invocation, None)
            self._open[place.invocation] = self._take_one(record, place, id, is_open=True)
        for id in was_open.values():
            self._drop(id)
        self.places.clear()
        self.spent = sum(self._counted.values())
        return ids

    def _take_one(self, record: InvocationUsage, place: Place, id: str | None, *, is_open: bool) -> str:
        if record.session_id is None and self._terms.session_id:
            record = record.model_copy(update={"session_id": self._terms.session_id})
        if id is None:
            part = self.blank(record.session_id, next(self._numbers))
        else:
            part = self.blank(record.session_id).having(names=self.parts[id].names)
        part = part.having(told=record, step=place.step, mark=place.mark, is_open=is_open)
        has_reset_the_totals = Caveat.COUNTER_RESET in (record.tokens_caveat, record.cost_caveat)
        if has_reset_the_totals and not place.was_answered:
            part = part.having(reserve=0)  # a command such as `/clear` has no figure, and nothing to stand in for
        if place.source:
            part = part.having(source=session_of(self._terms.harness, place.source))
        if place.step and self._first_session is None:
            self._first_session = part.session
        if part.session == self._first_session:  # a fork can only be the first session of its process
            part = part.having(promised=self.promised)
        self._notice_its_session(part, record, place)
        self._change(_with_names(part, record).having(may_be_anothers=self._is_anothers(part)))
        return part.id

    def _change(self, part: Part) -> None:
        if self.parts.get(part.id) == part:
            return
        self.parts[part.id] = self.unwritten[part.id] = part
        record = record_of(part, self._neighbours_of(part))
        assert record is not None
        self.records[part.id] = record
        self._counted[part.id] = counted(record, self._pricing.lines(record), part.reserve, is_open=part.is_open)

    def _drop(self, id: str) -> None:
        del self.parts[id], self.records[id], self._counted[id]
        self.unwritten.pop(id, None)
        self._gone.add(id)

    def _neighbours_of(self, part: Part) -> list[Part]:
        """A session that has not been read is given an unknown past, or all its totals would count as this run's."""
        if part.step is None or part.session is None:
            return []
        if part.session not in self.neighbours:
            return [Part(names=("unread",), session=part.session, follows_other_spend=True)]
        return self.neighbours[part.session] + self.neighbours.get(part.source, [])

    # Other tenants' sessions on a shared server

    def _notice_its_session(self, part: Part, record: InvocationUsage, place: Place) -> None:
        if self.named_session is None or record.unprompted:
            return
        if place.source and part.source in self._related:
            self._related.add(part.session)
        was_mixed = self._is_mixed
        if part.session == self.named_session:
            self._has_prompt_in_named_session = True
        elif part.session not in self._related:
            self._strangers.add(part.session)
        if self._is_mixed and not was_mixed:
            logger.warning(
                "a run for the session %r was fed another's prompts, which are charged as `shared`: "
                "where tenants share a server, use one Meter, and add each record to its session's tenant",
                self._terms.session_id,
            )
            for earlier in [*self.parts.values()]:
                self._change(earlier.having(may_be_anothers=self._is_anothers(earlier)))

    @property
    def _is_mixed(self) -> bool:
        return self._has_prompt_in_named_session and bool(self._strangers)

    def _is_anothers(self, part: Part) -> bool:
        return self._has_prompt_in_named_session and part.session in self._strangers

    # To and from the database

    def batch(self) -> Batch:
        return Batch(self.unwritten.copy(), self._gone.copy())

    def held_and_if_dead(self, batch: Batch, stored: Mapping[str, Stored]) -> tuple[int, int]:
        """The amounts of the run's lease, once this batch is written."""
        spent = sum(self._counted_after(batch, stored).values())
        waiting = sum(not has_counted(self.records[id]) for id in self._open.values())
        return max(self._terms.reserve - spent, 0), waiting * self._terms.reserve

    def on_written(self, batch: Batch, stored: Mapping[str, Stored]) -> None:
        """The ledger's records take the place of the run's own, unless more has been fed since the batch was made."""
        self._counted_as_written = self._counted_after(batch, stored)
        self._gone -= batch.gone
        for id, part in batch.parts.items():
            if self.unwritten.get(id) is part:
                del self.unwritten[id]
        for id, each in stored.items():
            if each.record and id in self.parts and id not in self.unwritten:
                self.records[id] = each.record
                self._counted[id] = each.counted
        self.spent = sum(self._counted.values())
        self.spent_as_written = sum(self._counted_as_written.values())

    def _counted_after(self, batch: Batch, stored: Mapping[str, Stored]) -> dict[str, int]:
        amounts = self._counted_as_written | {id: each.counted for id, each in stored.items()}
        for id in batch.gone:
            amounts.pop(id, None)
        return amounts


def _with_names(part: Part, record: InvocationUsage) -> Part:
    """Names are given as the messages come. A write may hold many changes, and would miss the first counts."""
    part = part.named(record.key)
    if record.key is None:
        part = part.named(name_by_id(part.session, record))
    if record.key and not part.shows_only_totals:
        return part
    has_its_first_counts = any(name.startswith(f"{MADE_UP}{part.session}:=") for name in part.names)
    may_be_anothers_counts = part.step is not None and part.step.may_repeat
    if not has_its_first_counts and not may_be_anothers_counts:
        part = part.named(name_by_counts(part.session, record))
    if not part.is_open:
        part = part.named(name_by_mark(part.session, part.mark))
    return part
