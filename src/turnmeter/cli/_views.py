"""What a view is, and the two for programs."""

import csv
import json
import sys
from abc import ABC, abstractmethod
from typing import Any

from typing_extensions import override

from .._values.records import Caveat, InvocationUsage
from ._groups import Groups, Sum
from ._pricing import Pricing
from ._text import printable


class View(ABC):
    """It is given either records and then their end, or groups."""

    def __init__(self, pricing: Pricing) -> None:
        self.footnotes: list[str] = []  # for a person, so only a table prints them
        self._pricing = pricing

    def expect(self, records: list[InvocationUsage], *, by_time: bool) -> None:  # noqa: B027
        """These are all the records that will come."""

    @abstractmethod
    def record(self, record: InvocationUsage) -> None: ...

    def end_of_records(self) -> None:  # noqa: B027
        pass

    @abstractmethod
    def groups(self, groups: Groups) -> None: ...


class JsonLines(View):
    @override
    def record(self, record: InvocationUsage) -> None:
        fields = record.model_dump(mode="json")
        if self._pricing.apart and (estimate := self._pricing.estimate(record)):
            fields["estimate"] = estimate.model_dump(mode="json")
        self._print(fields)

    @override
    def groups(self, groups: Groups) -> None:
        for key, group in groups.in_order():
            tally = group.tally
            fields = dict(zip(groups.by, key, strict=True)) | tally.total().model_dump(mode="json")
            if tally.tokens_caveat:
                fields["tokensCaveat"] = tally.tokens_caveat
            if group.cost_caveat:
                fields["costCaveat"] = group.cost_caveat
            if group.price:
                fields[self._pricing.name] = group.price.model_dump(mode="json")
            self._print(fields)

    def _print(self, fields: dict[str, Any]) -> None:
        print(json.dumps(fields, separators=(",", ":")), flush=True)


class Csv(View):
    """An absent figure is an empty cell."""

    _has_header = False

    @override
    def record(self, record: InvocationUsage) -> None:
        names = {
            "started_at": record.started_at and record.started_at.isoformat(),
            "harness": record.harness,
            "session": record.session_id,
            "project": record.project,
            "models": " ".join(row.model for row in record.models if row.model),
            "outcome": record.outcome,
            "unprompted": int(record.unprompted),
            "key": record.key,
        }
        alone = Sum()
        alone.add(record, self._pricing.of(record))
        self._print(names | self._figures(alone, record.tokens_caveat, record.cost_caveat))

    @override
    def groups(self, groups: Groups) -> None:
        for key, group in groups.in_order():
            tally = group.tally
            figures = self._figures(group, tally.tokens_caveat, group.cost_caveat)
            self._print({**dict(zip(groups.by, key, strict=True)), "invocations": tally.invocations, **figures})

    def _figures(self, group: Sum, tokens_caveat: Caveat | None, cost_caveat: Caveat | None) -> dict[str, object]:
        figures: dict[str, object] = dict.fromkeys(["input", "cache_read", "cache_write", "output"])
        if tokens := group.tally.tokens:
            figures |= {"input": tokens.input, "output": tokens.output}
            if tokens.cache:
                figures |= {"cache_read": tokens.cache.read, "cache_write": tokens.cache.write}
        figures |= {"tokens_caveat": tokens_caveat, "cost": group.tally.cost, "cost_caveat": cost_caveat}
        name = self._pricing.name
        columns = [name, f"{name}_high", f"{name}_flagged", f"{name}_caveat"]
        figures |= dict.fromkeys(columns)
        if price := group.price:
            figures |= zip(columns, [price.low, price.high, price.flagged, price.caveat], strict=True)
        return figures

    def _print(self, row: dict[str, object]) -> None:
        writer = csv.writer(sys.stdout, lineterminator="\n")
        if not self._has_header:
            self._has_header = True
            writer.writerow(row)
        writer.writerow(map(_cell, row.values()))
        sys.stdout.flush()


def _cell(value: object) -> object:
    if isinstance(value, float):  # A number never has an exponent.
        return f"{value:.10f}".rstrip("0").removesuffix(".")
    if not isinstance(value, str):
        return value
    looks_like_a_formula = value.lstrip().startswith(("=", "+", "-", "@"))
    if looks_like_a_formula:
        return f"'{printable(value)}"
    return printable(value)
