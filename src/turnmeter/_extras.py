"""Imports that need an extra."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise ImportError(f"this needs the {extra!r} extra: install turnmeter[{extra}] ({error})") from error
