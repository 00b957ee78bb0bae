"""Records' lines in the database, and statements, for which the database sums the lines that are alike."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Float, Row, Text, bindparam, cast, column, delete, func, null, select
from sqlalchemy.dialects.postgresql import JSONB

from .._values.money import to_dollars
from .._values.tokens import LARGEST, NO_CACHE, disjoint_tokens
from ..prices import CostEstimate, Line
from ..prices._charges import add_lines, shows_spend
from ._priced import capped
from ._tables import lines
from ._tags import Tags, dump_tags
from ._transaction import Transaction, of_tenant

_COUNTS = ("input", "output", "read", "write", "reasoning", "write_5m", "write_1h")  # as `disjoint_tokens` names them
_AMOUNTS = ("low", "high", "flagged")

_is_its_own = of_tenant(lines) & (lines.c.id == bindparam("its_id"))
_OF_A_RECORD = select(lines).where(_is_its_own).order_by(lines.c.position)
_DELETE = delete(lines).where(_is_its_own, lines.c.position >= bindparam("first"))


def lines_of(tx: Transaction, id: str) -> list[Line]:
    return [_line_of(row) for row in tx.run(_OF_A_RECORD, its_id=id)]


def delete_lines(tx: Transaction, id: str, *, first: int = 0) -> None:
    tx.run(_DELETE, its_id=id, first=first)


def rows_of_lines(id: str, at: int, tags: Tags, priced: Sequence[Line]) -> list[dict[str, object]]:
    shared = {"id": id, "at": at, "tags": dump_tags(tags)}
    return [{**shared, "position": position, **_columns_of(line)} for position, line in enumerate(priced)]


def model_of(line: Line) -> str:
    """PostgreSQL's text cannot hold a NUL."""
    return line.model.replace("\0", "\ufffd")


def statement(
    tx: Transaction, since: int | None, until: int | None, tags: Tags, by: str | None
) -> dict[str | None, list[Line]]:
    """The lines of the records that have all the `tags`, for each value of the tag `by`."""
    conditions = [of_tenant(lines), lines.c.shows_spend]
    if since is not None:
        conditions.append(lines.c.at >= since)
    if until is not None:
        conditions.append(lines.c.at < until)
    conditions += [_value_of_tag(tx.dialect, name) == value for name, value in tags.items()]
    group = _value_of_tag(tx.dialect, by) if by else null()
    chosen = select(lines, group.label("tag")).where(*conditions).subquery()

    # `reported` is null for a line with no price, so those stay apart, and `add_lines` flags their model's sum.
    alike = chosen.c.tag, chosen.c.model, chosen.c.caveat, chosen.c.reported
    sums = [_sum(tx.dialect, chosen.c[name]).label(name) for name in (*_COUNTS, *_AMOUNTS)]
    by_tag: dict[str | None, list[Line]] = {}
    for row in tx.run(select(*alike, *sums).group_by(*alike)):
        by_tag.setdefault(row.tag, []).append(_line_of(row))
    in_order = sorted(by_tag, key=lambda tag: (tag is None, tag))
    return {tag: add_lines(by_tag[tag]) for tag in in_order}


def _value_of_tag(dialect: str, name: str) -> ColumnElement[Any]:
    if dialect == "postgresql":
        return func.jsonb_extract_path_text(cast(lines.c.tags, JSONB), name)
    # SQLite's paths cannot spell every name.
    pair = func.json_each(lines.c.tags).table_valued(column("key", Text), column("value", Text))
    return select(pair.c.value).where(pair.c.key == name).correlate_except(pair).scalar_subquery()


def _sum(dialect: str, amounts: ColumnElement[Any]) -> ColumnElement[Any]:
    """SQLite's sum of integers can overflow. Its floats are exact up to $900,000, as are those that we return."""
    return func.sum(amounts if dialect == "postgresql" else cast(amounts, Float))


def _columns_of(line: Line) -> dict[str, object]:
    columns: dict[str, object] = dict.fromkeys((*_COUNTS, *_AMOUNTS, "caveat", "reported"))
    columns |= {"model": model_of(line), "shows_spend": shows_spend(line)}
    if tokens := line.tokens:
        cache = tokens.cache or NO_CACHE
        columns |= {"input": tokens.input, "output": tokens.output, "reasoning": tokens.reasoning}
        columns |= {"write_5m": cache.write_ephemeral_5m, "write_1h": cache.write_ephemeral_1h}
        if tokens.cache:
            columns |= {"read": cache.read, "write": cache.write}
    if charge := line.charge:
        columns |= {name: capped(getattr(charge, name)) for name in _AMOUNTS}
        columns |= {"caveat": charge.caveat, "reported": charge.reported}
    return columns


def _line_of(row: Row[Any]) -> Line:
    tokens = charge = None
    if row.input is not None:
        counts = {name: getattr(row, name) for name in _COUNTS}
        tokens = disjoint_tokens(**{name: min(int(n), LARGEST) for name, n in counts.items() if n is not None})
    if row.low is not None:
        low, high, flagged = (to_dollars(int(getattr(row, name))) for name in _AMOUNTS)
        charge = CostEstimate(low=low, high=high, flagged=flagged, caveat=row.caveat, reported=row.reported)
    return Line(model=row.model, tokens=tokens, charge=charge)
