"""Each test runs on a new SQLite file or, under `.ci/with-postgres`, in a new PostgreSQL schema."""

import os
import threading
from contextlib import contextmanager
from uuid import uuid4

import pytest
import sqlalchemy

from turnmeter.ledger import Ledger

SERVER = os.environ.get("TURNMETER_POSTGRES")


@pytest.fixture
def url(tmp_path):
    if not SERVER:
        return f"sqlite:///{tmp_path}/usage.db"
    name, engine = f"test_{uuid4().hex}", sqlalchemy.create_engine(SERVER)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"CREATE SCHEMA {name}")
    engine.dispose()
    return engine.url.update_query_dict({"options": f"-csearch_path={name}"}).render_as_string()


@pytest.fixture
def postgres(url):
    if not SERVER:
        pytest.skip("needs PostgreSQL: run under .ci/with-postgres")
    return url


@pytest.fixture
def engine(url):
    engine = sqlalchemy.create_engine(url)
    if not SERVER:  # waiting for the disk would take most of the time
        sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.execute("PRAGMA synchronous = OFF"))
    yield engine
    engine.dispose()


@pytest.fixture
def ledger(engine):
    ledger = Ledger(engine)
    yield ledger
    ledger.close()


class Database:
    """Notes an Engine's statements and their threads, fails while it `is_down`, and can hold statements up."""

    def __init__(self, engine):
        self.is_down, self.statements, self.threads = False, 0, set()
        self.is_holding, self._gate = threading.Event(), threading.Event()
        self._gate.set()
        self._error = engine.dialect.loaded_dbapi.OperationalError
        sqlalchemy.event.listen(engine, "before_cursor_execute", self._execute)

    @contextmanager
    def holding(self):
        self._gate.clear()
        self.is_holding.clear()
        try:
            yield
        finally:
            self._gate.set()

    def _execute(self, connection, cursor, statement, *_):
        self.statements += 1
        self.threads.add(threading.current_thread())
        if not self._gate.is_set():
            self.is_holding.set()
            assert self._gate.wait(30)
        if self.is_down:
            raise sqlalchemy.exc.OperationalError(statement, None, self._error())


@pytest.fixture
def database(engine, ledger):
    return Database(engine)
