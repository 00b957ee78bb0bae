"""Parts in the database: finding them by their names and places, and the columns that make that quick."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, delete, select

from .._values.records import InvocationUsage
from ._parts import Kind, Part, input_of
from ._tables import names, records, storable
from ._transaction import Query, Transaction, of_tenant

_BELOW = 32  # how many parts below a step may bear on it
_ABOVE = 4  # how many steps above a part it may bear on
_NO_MARK = ""  # what a step awaits if only its own session's marks can be its start

_ALL = select(records).where(of_tenant(records))
_is_named = of_tenant(names) & names.c.name.in_(bindparam("wanted", expanding=True))
_NAMED = _ALL.where(records.c.id.in_(select(names.c.id).where(_is_named)))
_OPEN_IN = _ALL.where(records.c.open_in == bindparam("run_id"))
_IN_SESSION = _ALL.where(records.c.session == bindparam("its_session"))
_LOWEST_FIRST = _IN_SESSION.order_by(records.c.size)
_HIGHEST_FIRST = _IN_SESSION.order_by(records.c.size.desc())
_LATEST = _HIGHEST_FIRST.limit(_BELOW)
_HIGHEST_MARK = _HIGHEST_FIRST.where(records.c.has_mark).limit(1)
_ONE_OF_A_KIND = _IN_SESSION.where(records.c.kind == bindparam("its_kind")).limit(1)
_is_a_migrated_state = (records.c.kind == Kind.SIGN) & records.c.has_mark
_UP_TO = _LATEST.where((records.c.size <= bindparam("its_size")) | _is_a_migrated_state)
_LOOSE = _LATEST.where(~records.c.has_mark)
_MARKS_OF_SIZES = _ALL.where(records.c.size.in_(bindparam("sizes", expanding=True)), records.c.has_mark).limit(_BELOW)
_is_above = records.c.size >= bindparam("its_size")
_STEPS_ABOVE = _LOWEST_FIRST.where(_is_above, records.c.awaits.is_not(None)).limit(_ABOVE)
_FORKS_ABOVE = _ALL.where(records.c.awaits.in_(bindparam("awaited", expanding=True)), _is_above).limit(_BELOW)
_OF_OTHER_TENANTS = (
    select(records.c.part)
    .join(names, (names.c.tenant == records.c.tenant) & (names.c.id == records.c.id))
    .where(names.c.name.in_(bindparam("wanted", expanding=True)), ~of_tenant(names))
)
_DELETE = delete(records).where(of_tenant(records), records.c.id == bindparam("its_id"))
_DELETE_NAMES = delete(names).where(_is_named, names.c.id == bindparam("its_id"))


class Stored(NamedTuple):
    """A part and what it is charged. The amounts are its share of the totals."""

    part: Part
    record: InvocationUsage | None
    at: int
    counted: int = 0
    charged: int = 0
    unpriced_lines: int = 0


def named(tx: Transaction, wanted: Sequence[str]) -> list[Stored]:
    return _stored(tx, _NAMED, wanted=[*map(storable, wanted)])


def open_in(tx: Transaction, run_id: str) -> list[Stored]:
    return _stored(tx, _OPEN_IN, run_id=run_id)


def in_session(tx: Transaction, session: str) -> list[Stored]:
    return _stored(tx, _LOWEST_FIRST, its_session=storable(session))


def latest_parts(tx: Transaction, session: str) -> list[Part]:
    return _parts(tx, _LATEST, its_session=storable(session))


def highest_size(tx: Transaction, session: str) -> int:
    highest = tx.run(_HIGHEST_MARK, its_session=storable(session)).first()
    return highest.size if highest else 0


def has_a_part(tx: Transaction, session: str, kind: Kind) -> bool:
    return tx.run(_ONE_OF_A_KIND, its_session=storable(session), its_kind=kind).first() is not None


def is_another_tenants(tx: Transaction, logged: Part) -> bool:
    """Whether a logged prompt ran inside another tenant's block, in a session that the two take turns in."""
    if logged.logged is None or logged.logged.started_at is None:
        return False
    started = logged.logged.started_at.timestamp()
    others = _parts(tx, _OF_OTHER_TENANTS, wanted=[*map(storable, logged.names)])
    return any(other.told and other.began <= started for other in others)


def neighbours(tx: Transaction, part: Part) -> list[Part]:
    """What a part's step may start from, and what may lie in it."""
    step = part.step
    if step is None or part.session is None:
        return []
    found = _parts(tx, _UP_TO, its_session=storable(part.session), its_size=part.step_size)
    if step.restarts:  # then the order of sizes is not that of time
        found += _parts(tx, _LOOSE, its_session=storable(part.session))
    if part.source:
        found += _parts(tx, _UP_TO, its_session=storable(part.source), its_size=part.step_size)
    if step.witness:
        provable = {part.step_size - step.witness.total_input, part.step_size - input_of(step.shown)}
        if sizes := [size for size in provable if 0 < size < part.step_size]:
            found += _parts(tx, _MARKS_OF_SIZES, sizes=sizes)
    return [*{other.id: other for other in found}.values()]


def steps_above(tx: Transaction, part: Part) -> list[Stored]:
    """The steps on which a part bears: those just above it and, if it has a mark, the first of its session's forks."""
    if part.session is None:
        return []
    found = _stored(tx, _STEPS_ABOVE, its_session=storable(part.session), its_size=part.size)
    if part.mark:
        found += _stored(tx, _FORKS_ABOVE, awaited=[storable(part.session), str(part.size)], its_size=part.size)
    return found


def rows_of_names(part: Part, known: Sequence[str] = ()) -> list[dict[str, object]]:
    return [{"name": storable(name), "id": storable(part.id)} for name in part.names if name not in known]


def row_of(stored: Stored) -> dict[str, object]:
    part, record = stored.part, stored.record
    return {
        **stored._asdict(),
        "id": storable(part.id),
        "session": part.session and storable(part.session),
        "size": part.size,
        "kind": part.kind,
        "has_mark": part.mark is not None,
        "awaits": _awaited(part),
        "open_in": part.run_id if part.is_open else None,
        "record": record and record.model_dump_json(),
        "part": part.model_dump_json(exclude_defaults=True),
    }


def delete_part(tx: Transaction, part: Part) -> None:
    tx.run(_DELETE, its_id=storable(part.id))
    tx.run(_DELETE_NAMES, its_id=storable(part.id), wanted=[*map(storable, part.names)])


def records_between(tx: Transaction, since: int | None, until: int | None) -> list[InvocationUsage]:
    query = select(records.c.record).where(of_tenant(records), records.c.record.is_not(None))
    if since is not None:
        query = query.where(records.c.at >= since)
    if until is not None:
        query = query.where(records.c.at < until)
    found = tx.run(query.order_by(records.c.at, records.c.id)).scalars()
    return [*map(InvocationUsage.model_validate_json, found)]


def _awaited(part: Part) -> str | None:
    """Which other session's mark may be a step's start: its source's, or any of the size that its witness proves."""
    if part.step is None:
        return None
    if part.source:
        return storable(part.source)
    if part.step.witness is None:
        return _NO_MARK
    own_input = max(part.step.witness.total_input, input_of(part.step.shown))  # `shown` has the subagents too.
    return str(part.step_size - own_input) if part.step_size > own_input else _NO_MARK


def _parts(tx: Transaction, query: Query, **parameters: object) -> list[Part]:
    return [Part.model_validate_json(row.part) for row in tx.run(query, **parameters)]


def _stored(tx: Transaction, query: Query, **parameters: object) -> list[Stored]:
    return [_stored_of(row) for row in tx.run(query, **parameters)]


def _stored_of(row: Row[Any]) -> Stored:
    record = InvocationUsage.model_validate_json(row.record) if row.record else None
    return Stored(Part.model_validate_json(row.part), record, row.at, row.counted, row.charged, row.unpriced_lines)
