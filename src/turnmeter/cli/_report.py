"""Totals by day, session or model."""

import json
from collections import defaultdict
from datetime import datetime

from .._values.records import InvocationUsage
from ._pricing import Pricing
from ._sums import Sum
from ._table import Table, label

_NO_KEY = {"day": "no time", "session": "no session", "model": "no name"}


def local_time(record: InvocationUsage) -> datetime | None:
    try:
        return record.started_at.astimezone() if record.started_at else None
    except (OverflowError, ValueError):  # at the edge of the calendar
        return None


def _shares(record: InvocationUsage) -> list[tuple[str | None, InvocationUsage]]:
    """The record as one for each model. A cost that its rows do not split is left to the total."""
    if len(record.models) < 2:
        return [((record.models[0].model or None) if record.models else None, record)]
    shares = []
    for row in record.models:
        figures = {"tokens": row.tokens, "cost": row.cost, "models": (row,), "requests": None}
        shares.append((row.model or None, record.model_copy(update=figures)))
    return shares


class Report:
    def __init__(self, by: str, pricing: Pricing, *, as_json: bool) -> None:
        self._by = by
        self._pricing = pricing
        self._as_json = as_json
        self._label_width = 10 if by == "day" else 20 if pricing.apart else 26
        self._table = Table(pricing, (9, 11, 11, 9) if pricing.apart else (11, 15, 13, 11))
        self._groups: defaultdict[str | None, Sum] = defaultdict(Sum)
        self._total = Sum()

    def add(self, record: InvocationUsage) -> None:
        price = self._pricing.of(record)
        self._total.add(record, price)
        self._table.note(record, price)
        if self._by == "model":
            for model, share in _shares(record):
                self._groups[model].add(share, price if share is record else self._pricing.of(share))
        elif self._by == "session":
            self._groups[record.session_id].add(record, price)
        else:
            started = local_time(record)
            self._groups[started.date().isoformat() if started else None].add(record, price)

    def finish(self) -> None:
        keys = [*self._groups]
        if self._by != "session":  # those stay in the order in which they came
            keys.sort(key=lambda key: (key is None, key or ""))
        if self._as_json:
            for key in keys:
                figures = self._groups[key].as_json("estimate" if self._pricing.apart else "charge")
                print(json.dumps({self._by: key, **figures}, separators=(",", ":")), flush=True)
        elif keys:
            self._table.header(label(self._by, self._label_width))
            for key in keys:
                self._table.sum(label(key or _NO_KEY[self._by], self._label_width), self._groups[key])
            self._table.sum(label("total", self._label_width), self._total)
            self._table.legend()
