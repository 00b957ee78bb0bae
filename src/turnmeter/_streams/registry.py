"""Adapters by name: the built-in ones, those registered at run time, and those of installed packages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .._values.tokens import TokenUsage, UsageError
from .reader import Adapter

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

HARNESSES = (
    *("claude", "codex", "acp", "opencode", "copilot", "pi", "gemini-cli", "qwen"),
    *("openhands", "deepagents", "mini-swe-agent", "cline", "hermes", "droid", "kilo"),
)
_APIS = ("anthropic", "openai", "gemini", "bedrock", "langchain", "pydantic-ai", "http")
_BUILT_IN = (*HARNESSES, *_APIS)
_loaded: dict[str, Adapter] = {}


def _plug_ins() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points  # slow to import, and most programs never need it

    return {point.name: point for point in entry_points(group="turnmeter.adapters")}


def _load(name: str) -> Adapter:
    if name in _BUILT_IN:
        package = "apis" if name in _APIS else "adapters"
        adapter: Adapter = import_module(f"turnmeter.{package}.{name.replace('-', '_')}").ADAPTER
        return adapter
    point = _plug_ins().get(name)
    if point is None:
        raise UsageError(f"unknown adapter {name!r}; the known ones are {', '.join(adapter_names())}")
    try:
        adapter = point.load()
    except Exception as error:
        raise UsageError(f"the plug-in for adapter {name!r} ({point.value}) failed to load: {error!r}") from error
    if not isinstance(adapter, Adapter) or adapter.name != name:
        raise UsageError(f"the plug-in {point.value} must be an Adapter named {name!r}, not {adapter!r}")
    return adapter


def get_adapter(name: str) -> Adapter:
    """The adapter of that name, imported on first use."""
    return _loaded.get(name) or _loaded.setdefault(name, _load(name))


def adapter_names() -> list[str]:
    """The names of all adapters, sorted. None is imported."""
    return sorted({*_BUILT_IN, *_loaded, *_plug_ins()})


def register_adapter(adapter: Adapter, *, replace: bool = False) -> None:
    """Make an adapter known by its name. Taking the name of another needs `replace=True`."""
    taken = adapter.name in _BUILT_IN or _loaded.get(adapter.name, adapter) != adapter
    if taken and not replace:
        raise UsageError(f"an adapter named {adapter.name!r} exists already; pass replace=True to replace it")
    _loaded[adapter.name] = adapter


def normalize(name: str, raw: object, **options: Any) -> TokenUsage | None:
    """Map one native usage object, a dict or an SDK's own, to tokens. `options` go to the adapter."""
    adapter = get_adapter(name)
    if raw is None:
        return None
    try:
        return adapter.normalize(raw, **options)
    except UsageError as error:
        raise UsageError(f"{name}: {error}") from None
