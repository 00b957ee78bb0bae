"""From the caller's URL or Engine to connections that behave as the ledger needs, and are left as they were found."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, make_url
from sqlalchemy.exc import OperationalError

from .._values.tokens import UsageError
from ._threads import LONGEST_TICK

PATIENCE = 20
"""The seconds for which a statement waits for a lock, or for any answer."""
_TO_CONNECT = 8  # seconds

_NO_ASYNC = (
    "a ledger needs a blocking driver, also for `async with`, where it writes in threads of its own: "
    "pass a 'postgresql+psycopg://' or a 'sqlite:///' URL"
)


def url_of(database: str | URL | Engine) -> URL:
    if hasattr(database, "sync_engine"):
        raise UsageError(_NO_ASYNC)
    if isinstance(database, Engine):
        database = database.url
    is_a_url = isinstance(database, URL) or (isinstance(database, str) and "://" in database)
    if not is_a_url:
        raise TypeError("database must be an Engine or a URL, such as 'sqlite:///usage.db'")
    url = make_url(database)
    if url.get_backend_name() == "postgres":  # Hosting services give their URLs this scheme.
        driver = url.drivername.partition("+")[2] or "psycopg"
        url = url.set(drivername=f"postgresql+{driver}")
    if url.get_backend_name() not in ("sqlite", "postgresql"):
        raise UsageError(f"a ledger is kept in SQLite or PostgreSQL, not in {url.get_backend_name()}")
    if url.get_dialect().is_async:
        raise UsageError(_NO_ASYNC)
    return url


def is_in_memory(url: URL) -> bool:
    return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")


def engine_for(url: URL) -> Engine:
    if url.get_backend_name() == "postgresql":
        if url.get_driver_name().startswith("psycopg") and "connect_timeout" not in url.query:
            url = url.update_query_dict({"connect_timeout": str(_TO_CONNECT)})
        return create_engine(url, pool_timeout=PATIENCE)
    options: dict[str, Any] = {"poolclass": QueuePool, "pool_timeout": PATIENCE}
    if is_in_memory(url):  # each connection would be a database of its own
        options |= {"pool_size": 1, "max_overflow": 0}
    engine = create_engine(url, connect_args={"timeout": PATIENCE, "check_same_thread": False}, **options)
    # In WAL mode no reader holds up a writer. The switch fails while another worker makes it too.
    with engine.connect() as connection, suppress(OperationalError):
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
    return engine


@contextmanager
def connected(engine: Engine, *, to_write: bool) -> Iterator[Connection]:
    """A connection with a transaction `to_write` in, or else in autocommit, whatever the Engine's own settings.

    The driver is set directly. SQLAlchemy's options would lose to the caller's, and reset the connection to a default.
    """
    with engine.connect() as connection:
        driver = connection.connection.dbapi_connection
        wanted = _settings(connection.dialect.name, to_write=to_write)
        found = {name: getattr(driver, name) for name in wanted if hasattr(driver, name)}
        changed = {name: value for name, value in found.items() if value != wanted[name]}
        for name in changed:
            setattr(driver, name, wanted[name])
        try:
            yield connection
        finally:
            connection.rollback()
            if not connection.invalidated:
                for name, value in changed.items():
                    setattr(driver, name, value)


def _settings(dialect: str, *, to_write: bool) -> dict[str, object]:
    if dialect == "postgresql":
        # psycopg prepares a statement that it runs often, which fails behind PgBouncer.
        return {"autocommit": not to_write, "prepare_threshold": None}
    # With these, sqlite3 begins a transaction at the first write. -1 is its LEGACY_TRANSACTION_CONTROL, from 3.12.
    return {"autocommit": -1, "isolation_level": ""}


class Watchdog:
    """Cuts a PostgreSQL connection whose server has gone silent, so that the statement that waits on it fails."""

    def __init__(self, connection: Connection) -> None:
        driver: Any = connection.connection.dbapi_connection
        # Ours is a copy, since the driver may close its own and the number may then be another file's.
        self._socket = socket.socket(fileno=os.dup(driver.fileno()))
        self.reset()

    @staticmethod
    def can_watch(connection: Connection) -> bool:
        return os.name == "posix" and hasattr(connection.connection.dbapi_connection, "fileno")

    def reset(self) -> None:
        self._deadline = time.monotonic() + PATIENCE + LONGEST_TICK  # the server's own limit on a lock comes first

    def close(self) -> None:
        self._socket.close()

    def _tick(self) -> float:
        if time.monotonic() > self._deadline:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        return LONGEST_TICK
