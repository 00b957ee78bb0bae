"""A history: a file of the records that `--json` printed, to which a user appends."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from .._values.records import InvocationUsage
from .._values.tokens import UsageError, describe
from ..logs._files import Unreadable, head

_FIELDS = {"harness", "outcome", "unprompted", "key"}
_BEFORE_A_RECORD = re.compile(r'(?<=.)(?=\{"harness": ?")')


def is_a_record(message: Mapping[str, Any]) -> bool:
    """A record that has lost one of these fields is still known, so that it is not passed over in silence."""
    return len(message.keys() & _FIELDS) >= len(_FIELDS) - 1


def is_a_history(path: str) -> bool:
    with suppress(Unreadable):
        return any(is_a_record(entry) for entry in head(path) if entry)
    return False


def stored_record(message: dict[str, Any]) -> InvocationUsage:
    try:
        return InvocationUsage.model_validate(message)
    except ValidationError as error:
        raise UsageError(f"a record is malformed ({describe(error)})") from None


def appends_in(line: str) -> list[str]:
    """The parts of a broken line. After an append that was cut short, the next one goes on in the same line."""
    return _BEFORE_A_RECORD.split(line)
