"""The shape of the package: what imports what, and which names are promised."""

import ast
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import turnmeter

PACKAGE = Path(turnmeter.__file__).parent
# Each imports only from those before it.
LAYERS = [
    *("_usage", "_invocation", "_shapes", "_cumulative", "_book", "_account", "_reader"),
    *("adapters", "_registry", "_meter", "__init__"),
    *("_extras", "otel", "prices", "testing", "cli", "__main__"),
]
EDGES = LAYERS[LAYERS.index("_extras") :]
PURE = {"abc", "collections", "dataclasses", "enum", "functools", "json", "logging", "math", "operator", "re"}
PURE |= {
    "contextlib",
    "decimal",
    "importlib",
    "reprlib",
    "sys",
    "threading",
    "typing",
    "pydantic",
    "pydantic_core",
    "typing_extensions",
}
PUBLIC = {
    "turnmeter": "Adapter CacheUsage Caveat CumulativeCostTracker InvocationUsage Meter MeterState ModelUsage Outcome "
    "Reader SessionAccount TokenUsage UsageError UsageTotal adapter_names add_token_usage get_adapter normalize "
    "register_adapter",
    "turnmeter.adapters.acp": "AcpProfile register_agent",
    "turnmeter.otel": "UsageRecorder span_attributes",
    "turnmeter.prices": "CostEstimate estimate_cost",
    "turnmeter.testing": "check_adapter running_totals token_usages",
}


@pytest.mark.parametrize("path", sorted(PACKAGE.rglob("*.py")), ids=lambda path: str(path.relative_to(PACKAGE)))
def test_a_module_imports_only_what_is_under_it(path):
    parts = path.relative_to(PACKAGE).with_suffix("").parts
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            target = (*parts[: len(parts) - node.level], node.module)[0].partition(".")[0]
            assert LAYERS.index(target) <= LAYERS.index(parts[0])
        elif isinstance(node, ast.Import | ast.ImportFrom) and parts[0] not in EDGES:
            names = [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            assert {name.partition(".")[0] for name in names} <= PURE


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_importing_loads_no_edge_and_no_adapter():
    loaded = python("import sys, turnmeter; print(*sys.modules)").stdout.split()
    assert "turnmeter._meter" in loaded
    assert not {f"turnmeter.{name}" for name in (*EDGES, "adapters")} & set(loaded)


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
        ("testing", "hypothesis", "import turnmeter.testing"),
    ],
)
def test_a_missing_extra_is_named(extra, package, use):
    assert f"turnmeter[{extra}]" in python(f"import sys; sys.modules[{package!r}] = None; {use}").stderr
