"""The shape of the package: what imports what, and which names are promised."""

import ast
import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest

import turnmeter
from turnmeter import kit

PACKAGE = Path(turnmeter.__file__).parent
CORE = ["_values", "_accounting", "_streams", "__init__", "kit"]
ON_THE_KIT = ["apis", "adapters"]
EDGES = ["_extras", "logs", "otel", "prices", "budget", "ledger", "tap", "testing", "cli", "__main__"]
LAYERS = [*CORE, "apis", "adapters", *EDGES]  # each imports only from those before it
SHARED_READINGS = {
    ("adapters.acp", "adapters.claude"),
    ("adapters.claude", "apis.anthropic"),
    ("adapters.copilot", "apis.openai"),
    ("adapters.deepagents", "apis.anthropic"),
}
PURE = {
    *("abc", "bisect", "collections", "contextlib", "dataclasses", "datetime", "decimal", "enum", "fnmatch"),
    *("functools", "importlib", "inspect", "io", "itertools", "json", "logging", "math", "operator", "re", "reprlib"),
    *("sys", "threading", "typing", "pydantic", "pydantic_core", "typing_extensions"),
}
PUBLIC = {
    "turnmeter": "Adapter CacheUsage Caveat CumulativeCostTracker InvocationUsage Meter MeterState ModelUsage Outcome "
    "Reader RequestGroup SessionAccount TokenUsage UsageError UsageTotal adapter_names add_token_usage get_adapter "
    "normalize register_adapter",
    "turnmeter.kit": "Baseline Fields Recent RequestAccount RequestReader SessionRequired as_cost as_json as_seconds "
    "as_time camel convention covers details dig disjoint_tokens fields four_counts has_tokens has_unknown_count "
    "inclusive_tokens is_older items knows read_counts readable sum_tokens text token_steps version_numbers",
    "turnmeter.adapters.acp": "AcpProfile register_agent",
    "turnmeter.budget": "Budget",
    "turnmeter.ledger": "Balance Entry Ledger LimitReached Run metadata",
    "turnmeter.logs": "read settle state",
    "turnmeter.otel": "UsageRecorder span_attributes",
    "turnmeter.prices": "CostEstimate Line Prices estimate_cost",
    "turnmeter.tap": "Stopped carry invocation",
    "turnmeter.testing": "check_adapter running_totals token_usages",
}
MODULES = {".".join(path.relative_to(PACKAGE).with_suffix("").parts): path for path in sorted(PACKAGE.rglob("*.py"))}


def imports_of(module, source):
    """The full name of everything that is imported, whether relatively or not."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["turnmeter", *module.split(".")][: -node.level] if node.level else []
            yield from (".".join(filter(None, [*base, node.module, alias.name])) for alias in node.names)


def room_of(name):
    first, _, rest = name.partition(".")
    if first in ("adapters", "apis"):
        return f"{first}.{rest.partition('.')[0]}"
    return first if first in LAYERS else "__init__"


def breaches(module, source):
    room = room_of(module)
    layer = room.partition(".")[0]
    for name in imports_of(module, source):
        package, _, inner = name.partition(".")
        target = room_of(inner)
        if package != "turnmeter":
            is_allowed = layer in EDGES or package in PURE
        elif layer in ON_THE_KIT:
            is_public = inner in turnmeter.__all__ or inner.removeprefix("kit.") in kit.__all__
            is_allowed = is_public or target == room or (room, target) in SHARED_READINGS
        elif layer in ("logs", "tap") and target.startswith(("adapters", "apis")):
            is_allowed = "._" not in inner  # they share an adapter's reading of usage, and no more
        else:
            target_layer = target.partition(".")[0]
            is_allowed = LAYERS.index(target_layer) <= LAYERS.index(layer) and target_layer not in ("adapters", "apis")
        if not is_allowed:
            yield name


@pytest.mark.parametrize("module", MODULES)
def test_a_module_imports_only_what_it_may(module):
    assert [*breaches(module, MODULES[module].read_text())] == []


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("_accounting.account", "from turnmeter import Meter"),
        ("_accounting.account", "import turnmeter._streams.meter"),
        ("_accounting.account", "from .._streams.meter import Meter"),
        ("_streams.meter", "import os"),
        ("adapters.pi", "from turnmeter._values.tokens import LARGEST"),
        ("adapters.pi", "from turnmeter.kit import _anything"),
        ("adapters.pi", "from . import qwen"),
        ("adapters.claude._reader", "from ..codex.usage import normalize"),
        ("logs._files", "from ..adapters.claude._session import Session"),
        ("cli._run", "from ..adapters import claude"),
    ],
)
def test_the_check_of_imports_can_fail(module, source):
    assert len([*breaches(module, source)]) == 1


def private_members_of_the_core(source):
    """Those that the source uses on another object, or that its subclasses of the core's classes use or define."""
    idle = type("Idle", (kit.RequestReader,), {"read": None})("x", None, {})
    private = {name for name in (*dir(kit.RequestAccount("x")), *dir(idle)) if re.match("_[a-z]", name)}
    tree = ast.parse(source)
    used = {
        node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"
    }
    for subclass in (node for node in ast.walk(tree) if isinstance(node, ast.ClassDef) and node.bases):
        used |= {node.attr for node in ast.walk(subclass) if isinstance(node, ast.Attribute)}
        used |= {node.name for node in subclass.body if isinstance(node, ast.FunctionDef)}
    return used & private


@pytest.mark.parametrize("module", [name for name in MODULES if name.partition(".")[0] in (*ON_THE_KIT, "logs")])
def test_adapters_and_log_readers_neither_use_nor_shadow_a_private_member_of_the_core(module):
    assert private_members_of_the_core(MODULES[module].read_text()) == set()


@pytest.mark.parametrize(
    "source",
    [
        "account._ask_for('m')",
        "class Turn(SessionAccount):\n def _payer(self): ...",
        "class R(Reader):\n x = self._seen_ids",
    ],
)
def test_the_check_of_private_members_can_fail(source):
    assert len(private_members_of_the_core(source)) == 1


@pytest.mark.parametrize("module", [name for name in MODULES if room_of(name) in CORE and name != "_streams.registry"])
def test_the_core_names_no_harness(module):
    assert (
        re.findall(
            r"(?i)claude|codex|\bacp\b|opencode|copilot|gemini|qwen|openhands|cline|hermes|droid|kilo",
            MODULES[module].read_text(),
        )
        == []
    )


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_loads_no_edge_and_no_adapter():
    loaded = python("import sys, turnmeter; print(*sys.modules)").stdout.split()
    assert "turnmeter._streams.meter" in loaded
    assert not {f"turnmeter.{name}" for name in (*EDGES, "adapters", "apis")} & set(loaded)


@pytest.mark.parametrize("name", ["openhands", "cline", "hermes", "droid", "mini-swe-agent", "deepagents"])
def test_only_the_adapter_that_is_asked_for_is_loaded(name):
    loaded = python(f"import sys, turnmeter; turnmeter.Meter({name!r}); print(*sys.modules)").stdout.split()
    adapters = [module for module in loaded if module.startswith("turnmeter.adapters.")]
    assert adapters == [f"turnmeter.adapters.{name.replace('-', '_')}"]


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_are_listed_documented_and_on_the_api_page(name):
    module, page = importlib.import_module(name), (Path(__file__).parents[2] / "docs" / "api.md").read_text()
    assert sorted(module.__all__) == PUBLIC[name].split()
    for public in module.__all__:
        assert getattr(module, public).__doc__
        assert f"`{public}" in page


@pytest.mark.parametrize(
    ("extra", "package", "use"),
    [
        ("otel", "opentelemetry", "import turnmeter.otel as otel; otel.UsageRecorder()"),
        ("prices", "genai_prices", "import turnmeter.prices"),
        ("prices", "genai_prices", "import turnmeter.cli as cli; cli.main(['--estimate', 'file'])"),
        ("prices", "genai_prices", "import turnmeter.budget as budget; budget.Budget(dollars=1)"),
        ("ledger", "sqlalchemy", "import turnmeter.ledger"),
        ("testing", "hypothesis", "import turnmeter.testing"),
    ],
)
def test_a_missing_extra_is_named(extra, package, use):
    assert f"turnmeter[{extra}]" in python(f"import sys; sys.modules[{package!r}] = None; {use}").stderr
