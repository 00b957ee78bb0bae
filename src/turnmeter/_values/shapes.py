"""Reading native values by shape, whether they come as JSON or as an SDK's objects."""

import dataclasses
import re
import reprlib
import sys
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from functools import lru_cache
from typing import Any, TypeVar

from pydantic import BaseModel

from .tokens import LARGEST, UsageError, camel

T = TypeVar("T")
Fields = Mapping[str, Any]

_LARGEST_FLOAT = sys.float_info.max
_LARGEST_WHOLE_FLOAT = 2**53

# The names that tell one convention for counting from another. An adapter refuses those that it does not read,
# because the names that conventions share, such as input_tokens, mean different things in each.
_TELLTALES = frozenset(
    """
    cache_read_input_tokens cache_creation_input_tokens cacheReadInputTokens cacheCreationInputTokens
    cached_input_tokens cache_write_input_tokens reasoning_output_tokens
    cachedInputTokens cacheWriteInputTokens reasoningOutputTokens
    cached_read_tokens cached_write_tokens thought_tokens cachedReadTokens cachedWriteTokens thoughtTokens
    input_tokens_details prompt_tokens input_token_details cache_read_tokens cache_write_tokens cache
    cacheReadTokens cacheWriteTokens cacheCreationTokens
    """.split()  # noqa: SIM905
)


def fields(value: object) -> Fields:
    """The keys of a mapping or the attributes of an object. Anything else has no fields."""
    if type(value) is dict:
        return value
    if value is None:
        return {}
    if isinstance(value, Mapping):
        return value
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def dig(value: object, *names: str) -> Fields:
    """The fields of the object that is nested under these names, or none."""
    for name in names:
        value = fields(value).get(name)
    return fields(value)


def as_json(value: object) -> Any:
    """An SDK's object as the camelCase JSON that it was made from. Dicts are such JSON already."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list | tuple):
        return [as_json(item) for item in value]
    if isinstance(value, dict) or not (attributes := fields(value)):
        return value
    if attributes.keys() == {"root"}:
        return as_json(attributes["root"])
    return {camel(name): as_json(item) for name, item in attributes.items()}


def text(value: object) -> str | None:
    """An id or a name, if `value` is one. Half a surrogate pair, which JSON allows, cannot be stored."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    return None


def require_text(name: str, value: object) -> None:
    """For a caller's optional argument."""
    if value is not None and not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {type(value).__name__}")


def items(value: object) -> list[Any]:
    """`value` if it is a list, else no items."""
    return value if isinstance(value, list) else []


def as_cost(value: object) -> float | None:
    """`value` as an amount of money, or `None` if it is not one."""
    if isinstance(value, (float, int)) and 0.0 <= value <= _LARGEST_FLOAT and type(value) is not bool:
        return value + 0.0  # a float, and not -0.0
    if isinstance(value, Decimal) and value.is_finite():
        return as_cost(float(value))
    return None


def as_seconds(milliseconds: object) -> float | None:
    """A number of milliseconds in seconds, or `None` if it is not one."""
    amount = as_cost(milliseconds)
    return None if amount is None else amount / 1000


def as_time(value: object, *, per_second: int = 1000) -> datetime | None:
    """An ISO 8601 time with its zone, or a number of ticks since 1970, in UTC. Anything else is `None`."""
    try:
        if isinstance(value, str):
            moment = datetime.fromisoformat(value)
            return moment.astimezone(UTC) if moment.tzinfo else None
        if isinstance(value, (int, float)) and value > 1:
            return datetime.fromtimestamp(value / per_second, UTC)
    except (ValueError, OverflowError, OSError):
        pass
    return None


@lru_cache
def version_numbers(version: str | None) -> tuple[int, ...]:
    """Up to three numbers by which versions compare, and none if the version is not known."""
    return tuple(map(int, re.findall(r"\d{1,9}", version or "")[:3]))


def is_older(version: object, than: tuple[int, ...]) -> bool:
    """Whether a version is known to be below `than`. One that is missing or `0.0.0` is taken for the newest."""
    numbers = version_numbers(text(version))
    return any(numbers) and numbers < than


def read_counts(raw: Fields, names: tuple[str, ...], required: int = 0) -> list[Any]:
    """The token counts under `names`. Those after the first `required` may be null or left out, and are then `None`."""
    counts: list[Any] = []
    for name in names:
        value = raw.get(name)
        if type(value) is int and 0 <= value <= LARGEST:
            counts.append(value)
        elif value is None and len(counts) >= required:
            counts.append(None)
        else:
            counts.append(_as_a_count(raw, name))
    return counts


def _as_a_count(raw: Fields, name: str) -> int:
    """A gateway or a queue may rewrite a count as a whole float. Anything else is refused by its name."""
    if name not in raw:
        raise UsageError(f"{name} is missing from {reprlib.repr([*raw])}")
    value = raw[name]
    if type(value) is float and value.is_integer() and 0 <= value <= _LARGEST_WHOLE_FLOAT:
        return int(value)
    is_too_long_to_print = type(value) is int and value.bit_length() > 128
    shown = "so large a number" if is_too_long_to_print else reprlib.repr(value)
    raise UsageError(f"{name} must be an integer from 0 to 2**63 - 1, not {shown}")


def readable(normalize: Callable[[Any], T], usage: object) -> T | None:
    """What `normalize` makes of `usage`, or `None` where it raises `UsageError`."""
    try:
        return normalize(usage)
    except UsageError:
        return None


def details(raw: Fields, name: str) -> Fields:
    """A nested group of counts that may be null or left out."""
    value = raw.get(name)
    if type(value) is dict:
        return value
    if value is None:
        return {}
    if group := fields(value):
        return group
    raise UsageError(f"{name} must be an object, not {reprlib.repr(value)}")


def convention(*own: str) -> Callable[[object], Fields]:
    """A function that gives the fields of a usage object, and refuses the telltale names not in `own`."""
    foreign = _TELLTALES.difference(own)

    def usage_fields(value: object) -> Fields:
        raw = value if type(value) is dict else fields(value)
        if not raw:
            raise UsageError(f"expected a usage object, not {reprlib.repr(value)}")
        if not foreign.isdisjoint(raw):
            name = min(foreign.intersection(raw))
            raise UsageError(f"{name}={reprlib.repr(raw[name])} belongs to the usage of another harness or API")
        return raw

    return usage_fields
