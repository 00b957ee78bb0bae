"""The checks of what callers pass. A wrong argument fails at once and by its name, and not when spend is written."""

from collections.abc import Mapping
from datetime import UTC, date, datetime, time
from typing import SupportsFloat

from .._values.money import to_units
from ._priced import LARGEST_AMOUNT
from ._tags import Tags
from ._time import to_ticks

_LONGEST_TAG = 200  # characters, so that PostgreSQL can index a tag's name and value beside a tenant's name
_LONGEST_TENANT = 1000  # bytes


def checked_text(name: str, text: str, longest: int | None = _LONGEST_TAG) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{name} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{name} cannot hold a NUL character")
    if text.encode(errors="replace").decode() != text:
        raise ValueError(f"{name} must be valid Unicode, and has half a surrogate pair")
    if longest is not None and len(text) > longest:
        raise ValueError(f"{name} can have at most {longest:,} characters, not {len(text):,}")
    return text


def checked_tenant(tenant: str) -> str:
    return checked_text("tenant", tenant, longest=None)


def writable_tenant(tenant: str) -> str:
    if len(checked_tenant(tenant).encode()) > _LONGEST_TENANT:
        raise ValueError(f"tenant can have at most {_LONGEST_TENANT:,} bytes in UTF-8")
    return tenant


def checked_tag_name(name: str) -> str:
    checked_text("a tag's name", name)
    if not name or "=" in name:
        raise ValueError(f"a tag's name cannot be empty or hold '=', as {name!r} does")
    return name


def checked_tag(tag: tuple[str, str]) -> tuple[str, str]:
    if not isinstance(tag, tuple | list) or len(tag) != 2:
        raise TypeError(f'tag must be a name and a value, such as ("user", "ann"), not {tag!r}')
    name, value = tag
    return checked_tag_name(name), checked_text(f"the value of the tag {name!r}", value)


def checked_tags(tags: Tags | None) -> dict[str, str]:
    if tags is None:
        return {}
    if not isinstance(tags, Mapping):
        raise TypeError(f'tags must be a mapping such as {{"user": "ann"}}, not {type(tags).__name__}')
    return dict(map(checked_tag, tags.items()))


def as_units(name: str, dollars: float, *, least: int = 0) -> int:
    if isinstance(dollars, bool) or not isinstance(dollars, SupportsFloat):
        raise TypeError(f"{name} must be a number, not {type(dollars).__name__}")
    if not least <= float(dollars) <= LARGEST_AMOUNT:
        raise ValueError(f"{name} must be from {least:,} to {LARGEST_AMOUNT:,}, not {dollars!r}")
    if dollars < 0:
        return -to_units(-dollars)
    return to_units(dollars)


def as_ticks(name: str, when: date | None) -> int | None:
    """A date stands for its midnight in UTC."""
    if when is None:
        return None
    if not isinstance(when, date):
        raise TypeError(f"{name} must be a datetime or a date, not {type(when).__name__}")
    if not isinstance(when, datetime):
        return to_ticks(datetime.combine(when, time(), UTC))
    if when.tzinfo is None:
        raise ValueError(f"{name} needs a time zone: pass tzinfo=UTC, or a date")
    return to_ticks(when)
