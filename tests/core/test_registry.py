import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import tokens

from turnmeter import Adapter, UsageError, adapter_names, get_adapter, normalize, register_adapter

BUILT_IN = sorted(
    [
        *("anthropic", "bedrock", "gemini", "http", "langchain", "openai", "pydantic-ai"),
        *("acp", "claude", "codex", "copilot", "gemini-cli", "opencode", "pi", "qwen"),
        *("cline", "deepagents", "droid", "hermes", "kilo", "mini-swe-agent", "openhands"),
    ]
)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder in which the package in `plugin` is built and installed."""
    folder = tmp_path_factory.mktemp("site")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=Path(__file__).parents[1] / "support" / "plugin", check=True, capture_output=True)
    subprocess.run([sys.executable, "-m", "zipfile", "-e", next(folder.glob("*.whl")), folder], check=True)
    return folder


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(UsageError, match=f"'cluade'; the known ones are {', '.join(BUILT_IN)}"):
        normalize("cluade", None)


def test_registering(own_adapters):
    mine = Adapter("mine", lambda raw, *, scale=1: tokens(raw * scale, 0))
    register_adapter(mine)
    register_adapter(mine)
    assert (get_adapter("mine"), normalize("mine", 2, scale=3)) == (mine, tokens(6, 0))
    assert adapter_names() == sorted([*BUILT_IN, "mine"])
    for name in ("mine", "claude"):
        other = Adapter(name, print)
        with pytest.raises(UsageError, match="replace=True"):
            register_adapter(other)
        register_adapter(other, replace=True)
        assert get_adapter(name) is other


def test_plug_ins_load_lazily_and_a_broken_one_disables_no_other(site, monkeypatch, own_adapters):
    monkeypatch.syspath_prepend(site)
    assert adapter_names() == sorted([*BUILT_IN, "acme", "broken", "misnamed"])
    assert "turnmeter_acme" not in sys.modules
    with pytest.raises(UsageError, match=r"'broken' .* failed to load: ModuleNotFoundError"):
        get_adapter("broken")
    with pytest.raises(UsageError, match="must be an Adapter named 'misnamed'"):
        get_adapter("misnamed")
    assert normalize("acme", {"in": 1, "out": 2}) == tokens(1, 2)
    del sys.modules["turnmeter_acme"]


def test_the_command_recognizes_a_plug_ins_messages(site):
    line = '{"acme": "s", "in": 1, "out": 2}'
    command = [sys.executable, "-m", "turnmeter", "--json"]
    output = subprocess.check_output(command, input=line, text=True, env={**os.environ, "PYTHONPATH": str(site)})
    assert json.loads(output)["tokens"] == {"input": 1, "output": 2}


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_built_in_name_is_taken(own_adapters, name):
    with pytest.raises(UsageError, match="replace=True"):
        register_adapter(Adapter(name, print))
