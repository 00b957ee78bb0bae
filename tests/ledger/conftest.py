"""Each test runs on a new SQLite file or, under `.ci/with-postgres`, in a new PostgreSQL database."""

import os
from uuid import uuid4

import pytest
import sqlalchemy

from turnmeter.ledger import Ledger


@pytest.fixture
def url(tmp_path):
    server = os.environ.get("TURNMETER_POSTGRES")
    if not server:
        return f"sqlite:///{tmp_path}/usage.db"
    name, engine = f"test_{uuid4().hex}", sqlalchemy.create_engine(server, isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.exec_driver_sql(f"CREATE DATABASE {name}")
    engine.dispose()
    return engine.url.set(database=name).render_as_string()


@pytest.fixture
def engine(url):
    engine = sqlalchemy.create_engine(url)
    yield engine
    engine.dispose()


@pytest.fixture
def ledger(engine):
    return Ledger(engine)
