import os
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=25, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("long", settings.get_profile("quick"), max_examples=3000, derandomize=False)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "quick"))


@pytest.fixture(autouse=True)
def no_real_logs(monkeypatch, tmp_path_factory):
    """No test may read the default folders of whoever runs it."""
    for name in os.environ.keys() - {"PATH", "PYTHONPATH", "PYTHONPYCACHEPREFIX", "PYTEST_CURRENT_TEST"}:
        if not name.startswith(("TURNMETER_", "PIP_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp() / "home"))


@pytest.fixture(autouse=True)
def prices_of_one_day():
    """Expected amounts stay right when a model is repriced. A test of another process must give its records a time."""
    with suppress(ModuleNotFoundError):  # The environments of some SDKs have no `prices` extra.
        import price_tables

        price_tables.reset()


@pytest.fixture
def own_adapters(monkeypatch):
    """Adapters and ACP profiles that a test registers go with it."""
    from turnmeter._streams import registry
    from turnmeter.adapters.acp import _profiles

    monkeypatch.setattr(registry, "_loaded", {})
    monkeypatch.setattr(_profiles, "_profiles", {name: dict(known) for name, known in _profiles._profiles.items()})


def pytest_addoption(parser):
    parser.addoption("--record", metavar="FOLDER", help="keep the live scenarios as recordings in FOLDER")


def pytest_ignore_collect(collection_path, config):
    """The live tests import the SDKs, so they are left alone unless their marker is asked for."""
    return (collection_path.name == "live" and not config.getoption("markexpr").startswith(("live", "sdks"))) or None


def pytest_itemcollected(item):
    if item.path.parent.name == "live":
        item.add_marker("live")
