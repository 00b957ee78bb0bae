"""What an adapter is written with, beside the names in `turnmeter`. The built-in adapters use no private one."""

from ._accounting.steps import Baseline, token_steps
from ._streams.reader import SessionRequired
from ._streams.request_reader import RequestAccount, RequestReader
from ._values.recent import Recent
from ._values.shapes import (
    Fields,
    as_cost,
    as_json,
    as_seconds,
    as_time,
    convention,
    details,
    dig,
    fields,
    is_older,
    items,
    read_counts,
    readable,
    text,
    version_numbers,
)
from ._values.tokens import camel, covers, disjoint_tokens, four_counts, has_tokens, inclusive_tokens, sum_tokens
from ._values.unknown_counts import has_unknown_count, knows

__all__ = [
    "Baseline",
    "Fields",
    "Recent",
    "RequestAccount",
    "RequestReader",
    "SessionRequired",
    "as_cost",
    "as_json",
    "as_seconds",
    "as_time",
    "camel",
    "convention",
    "covers",
    "details",
    "dig",
    "disjoint_tokens",
    "fields",
    "four_counts",
    "has_tokens",
    "has_unknown_count",
    "inclusive_tokens",
    "is_older",
    "items",
    "knows",
    "read_counts",
    "readable",
    "sum_tokens",
    "text",
    "token_steps",
    "version_numbers",
]
