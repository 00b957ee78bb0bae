"""One tenant's use of one connection."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, Insert, Result, Table, bindparam
from sqlalchemy.dialects import postgresql, sqlite

Query = Any  # the type of a `Select` differs between SQLAlchemy 2.0 and 2.1


def of_tenant(table: Table) -> ColumnElement[bool]:
    """The condition for a transaction's own rows. Statements are built once, so the tenant is a parameter."""
    return table.c.tenant == bindparam("of_tenant")


class Transaction:
    """`now` is the database's time. `on_statement` is told of each statement, to watch for one that gets no answer."""

    def __init__(
        self, connection: Connection, tenant: str, now: int, on_statement: Callable[[], None] = lambda: None
    ) -> None:
        self.tenant = tenant
        self.now = now
        self.dialect = connection.dialect.name
        self.is_kept = True  # whether it is committed at its end
        self._connection = connection
        self._on_statement = on_statement

    def run(self, statement: Executable, **parameters: object) -> Result[Any]:
        self._on_statement()
        return self._connection.execute(statement, {"of_tenant": self.tenant, **parameters})

    def put(self, table: Table, *rows: Mapping[str, object]) -> None:
        """Insert rows, in place of those with the same primary key."""
        self._write(replacing(self.dialect, table), rows)

    def put_if_new(self, table: Table, *rows: Mapping[str, object]) -> None:
        self._write(_keeping(self.dialect, table), rows)

    def add_to(self, table: Table, *rows: Mapping[str, object]) -> None:
        """Add each amount to that of the row with the same primary key, or insert the row."""
        self._write(_adding(self.dialect, table), rows)

    def insert(self, table: Table, *rows: Mapping[str, object]) -> None:
        self._write(_inserting(self.dialect, table), rows)

    def _write(self, statement: Insert, rows: Sequence[Mapping[str, object]]) -> None:
        if rows:
            self._on_statement()
            self._connection.execute(statement, [{"tenant": self.tenant, **row} for row in rows])


@cache
def _inserting(dialect: str, table: Table) -> postgresql.Insert | sqlite.Insert:
    return postgresql.insert(table) if dialect == "postgresql" else sqlite.insert(table)


@cache
def replacing(dialect: str, table: Table) -> Insert:
    insert = _inserting(dialect, table)
    changed = _other_columns(table) or ["tenant"]  # a row that is all key is still written, and so locked
    changes = {name: insert.excluded[name] for name in changed}
    return insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=changes)


@cache
def _keeping(dialect: str, table: Table) -> Insert:
    return _inserting(dialect, table).on_conflict_do_nothing()


@cache
def _adding(dialect: str, table: Table) -> Insert:
    insert = _inserting(dialect, table)
    sums = {name: table.c[name] + insert.excluded[name] for name in _other_columns(table)}
    return insert.on_conflict_do_update(index_elements=table.primary_key.columns, set_=sums)


def _other_columns(table: Table) -> list[str]:
    return [column.name for column in table.columns if not column.primary_key]
