"""One tenant's rows, within one transaction. All of the ledger's SQL is here."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import Column, ColumnElement, Connection, Engine, Table, and_, case, delete, func, select, update

from .._streams.meter import MeterState
from .._values.records import InvocationUsage, merit
from ..prices import Line
from ._entries import Entry, Status
from ._tables import excluded, records, runs, sessions, sums, tenants, upsert

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_PERIOD_NAMES = {"day": "%Y-%m-%d", "month": "%Y-%m", None: ""}
_LINES = TypeAdapter(list[Line])


class Session(NamedTuple):
    """What a session's latest run left."""

    run_id: str | None = None
    state: MeterState | None = None
    last_record: InvocationUsage | None = None


@contextmanager
def reading(engine: Engine, tenant: str) -> Iterator["Tenant"]:
    with engine.connect() as connection:
        yield Tenant(connection, tenant)


@contextmanager
def writing(engine: Engine, tenant: str) -> Iterator["Tenant"]:
    """A tenant's writes take turns: in both databases, an upsert holds its lock until the transaction ends."""
    with engine.begin() as connection:
        connection.execute(upsert(connection, tenants, limit_per=tenants.c.limit_per), {"tenant": tenant})
        yield Tenant(connection, tenant)


class Tenant:
    def __init__(self, connection: Connection, name: str) -> None:
        self._connection = connection
        self._name = name
        # Workers on many machines go by the server's clock.
        is_remote = connection.dialect.name == "postgresql"
        now = connection.execute(select(func.clock_timestamp())).scalar_one() if is_remote else datetime.now(UTC)
        self._now = _to_ticks(now)

    # The limit

    def set_limit(self, amount: int | None, per: str | None) -> None:
        self._connection.execute(update(tenants).where(self._owns(tenants)).values(limit_amount=amount, limit_per=per))

    def remaining(self) -> int | None:
        """The limit less what is spent, which may be below 0, or `None` if there is no limit."""
        limit = self._connection.execute(select(tenants).where(self._owns(tenants))).first()
        if limit is None or limit.limit_amount is None:
            return None
        # One statement, so that the sum and the open records are of one moment.
        this_period = and_(self._owns(sums), sums.c.period == _period(self._now, limit.limit_per))
        in_period = select(sums.c.counted).where(this_period).scalar_subquery()
        is_open = and_(records.c.run_id == runs.c.run_id, records.c.status.in_([Status.OPEN, Status.WAITING]))
        open_now = runs.join(records, is_open)
        start, end = _bounds(self._now, limit.limit_per)
        is_in_sum = and_(records.c.at >= start, records.c.at < end)
        correction = case(
            (and_(records.c.status == Status.OPEN, ~is_in_sum), records.c.counted),
            (and_(records.c.status == Status.WAITING, is_in_sum), -records.c.counted),
        )
        of_live_runs = select(func.sum(correction)).select_from(open_now).where(self._is_live()).scalar_subquery()
        parts = self._connection.execute(select(in_period, of_live_runs)).one()
        return int(limit.limit_amount) - sum(int(part or 0) for part in parts)

    def unspent_reserves(self) -> int:
        """What live runs hold beyond their spend."""
        has_spent = and_(records.c.run_id == runs.c.run_id, records.c.status != Status.WAITING)
        spent = select(func.sum(records.c.counted)).where(has_spent).scalar_subquery()
        live = self._connection.execute(select(runs.c.reserve, spent).where(self._is_live()))
        return sum(max(reserve - int(used or 0), 0) for reserve, used in live)

    # Records

    def store(self, entry: Entry, run_id: str | None = None) -> bool:
        """Keep the better of two records with one key, or a run's latest of its own. Return whether this one stands."""
        record = entry.record
        old = self._connection.execute(select(records).where(self._owns(records), records.c.key == record.key)).first()
        is_anothers = old is not None and (run_id is None or old.run_id != run_id)
        if old and is_anothers and merit(record) <= merit(InvocationUsage.model_validate_json(old.record)):
            return False
        first_written = old.at if old else self._now
        at = _to_ticks(record.started_at) if record.started_at else first_written
        if old:
            self._count(old.at, -old.counted)
        self._count(at, entry.counted)
        stored = {"record": record.model_dump_json(), "lines": _LINES.dump_json(entry.lines).decode()}
        self._put(records, key=record.key, at=at, counted=entry.counted, status=entry.status, run_id=run_id, **stored)
        return True

    def remove(self, key: str | None, run_id: str) -> None:
        """Take back a record of that run, which now has another key."""
        its_own = self._owns(records), records.c.key == key, records.c.run_id == run_id
        if old := self._connection.execute(select(records.c.at, records.c.counted).where(*its_own)).first():
            self._count(old.at, -old.counted)
            self._connection.execute(delete(records).where(*its_own))

    def records(self, since: datetime | None, until: datetime | None) -> Iterator[InvocationUsage]:
        return map(InvocationUsage.model_validate_json, self._between(records.c.record, since, until))

    def lines(self, since: datetime | None, until: datetime | None) -> Iterator[Line]:
        for stored in self._between(records.c.lines, since, until):
            yield from _LINES.validate_json(stored)

    # Runs

    def renew(self, run_id: str, reserve: int, lease: float) -> None:
        self._put(runs, run_id=run_id, reserve=reserve, expires=self._now + round(lease * 1_000_000))

    def release(self, run_id: str) -> None:
        self._connection.execute(delete(runs).where(runs.c.run_id == run_id))

    def take_for_dead(self, run_id: str) -> tuple[int, list[InvocationUsage]]:
        """End a run's lease, if it still has one. Return its reserve, and the records that it left open."""
        reserve = self._connection.scalar(select(runs.c.reserve).where(runs.c.run_id == run_id))
        if reserve is None:
            return 0, []
        self._connection.execute(update(runs).where(runs.c.run_id == run_id).values(expires=0))
        left_open = select(records.c.record).where(records.c.run_id == run_id, records.c.status != Status.FINAL)
        return reserve, [*map(InvocationUsage.model_validate_json, self._connection.scalars(left_open))]

    # Sessions

    def session(self, harness: str, session_id: str) -> Session:
        row = self._connection.execute(select(sessions).where(self._is_session(harness, session_id))).first()
        if row is None:
            return Session()
        state = MeterState.model_validate_json(row.state) if row.state else None
        last_record = InvocationUsage.model_validate_json(row.last_record) if row.last_record else None
        return Session(row.run_id, state, last_record)

    def claim(self, harness: str, session_id: str, run_id: str) -> None:
        """Make a run the session's latest, and drop the state, which that run's spend outdates."""
        self._put(sessions, harness=harness, session_id=session_id, run_id=run_id, state=None)

    def remember(self, harness: str, session_id: str, run_id: str, **values: MeterState | InvocationUsage) -> None:
        """Keep a session's `state` or `last_record`, unless a later run has claimed it."""
        is_its_own = and_(self._is_session(harness, session_id), sessions.c.run_id == run_id)
        stored = {name: value.model_dump_json() for name, value in values.items()}
        self._connection.execute(update(sessions).where(is_its_own).values(stored))

    def _owns(self, table: Table) -> ColumnElement[bool]:
        return table.c.tenant == self._name

    def _is_live(self) -> ColumnElement[bool]:
        return and_(self._owns(runs), runs.c.expires > self._now)

    def _is_session(self, harness: str, session_id: str) -> ColumnElement[bool]:
        return and_(self._owns(sessions), sessions.c.harness == harness, sessions.c.session_id == session_id)

    def _put(self, table: Table, **values: Any) -> None:
        changes = {name: excluded(name) for name in values if name not in table.primary_key.columns}
        self._connection.execute(upsert(self._connection, table, **changes), {"tenant": self._name, **values})

    def _count(self, at: int, amount: int) -> None:
        """A limit's `per` can change after the spend, so each kind of period has its sums."""
        if amount:
            add = upsert(self._connection, sums, counted=sums.c.counted + excluded("counted"))
            rows = [{"tenant": self._name, "period": _period(at, per), "counted": amount} for per in _PERIOD_NAMES]
            self._connection.execute(add, rows)

    def _between(self, column: Column[str], since: datetime | None, until: datetime | None) -> Iterator[str]:
        query = select(column).where(self._owns(records)).order_by(records.c.at, records.c.key)
        if since:
            query = query.where(records.c.at >= _to_ticks(since))
        if until:
            query = query.where(records.c.at < _to_ticks(until))
        return iter(self._connection.scalars(query))


def _to_ticks(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND


def _period(at: int, per: str | None) -> str:
    return (_EPOCH + at * _MICROSECOND).strftime(_PERIOD_NAMES[per])


def _bounds(at: int, per: str | None) -> tuple[int, int]:
    """The start of the period, and that of the next."""
    if per is None:
        return -(2**62), 2**62
    day = (_EPOCH + at * _MICROSECOND).replace(hour=0, minute=0, second=0, microsecond=0)
    if per == "day":
        return _to_ticks(day), _to_ticks(day + timedelta(days=1))
    month = day.replace(day=1)
    return _to_ticks(month), _to_ticks((month + timedelta(days=31)).replace(day=1))
