"""The command's table."""

import re
import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

from .._invocation import Caveat, InvocationUsage, Tally
from .._usage import TokenUsage

if TYPE_CHECKING:
    from ..prices import CostEstimate

Estimator = Callable[[InvocationUsage], "CostEstimate | None"]

_WIDTH = 100
_COLUMNS = {"input": 9, "cache read": 11, "cache write": 11, "output": 9, "cost": 10, "estimate": 19}
_MARKS = {Caveat.PARTIAL: ">=", Caveat.SHARED: "<=", Caveat.APPROXIMATE: "~"}
_ADVICE = {
    Caveat.PARTIAL: "(>=) a lower bound: work was done that the harness did not count, such as an aborted request "
    "or a subagent. Your provider's bill has the rest.",
    Caveat.SHARED: "(<=) an upper bound: it may hold other invocations' spend. Pass --fresh if the session was "
    "new, or meter all of its runs with one --state FILE.",
    Caveat.APPROXIMATE: "(~) may be off either way: the harness guessed, or prompts overlapped. Check it against "
    "your provider's bill.",
    Caveat.BASELINE_UNKNOWN: "absent: the session was resumed, with no earlier total to subtract. Name its earlier "
    "runs first, or meter all of them with one --state FILE.",
    Caveat.COUNTER_RESET: "absent: the running total fell or was reset, as by /clear. Later rows count from the "
    "new total.",
    Caveat.INVALID: "absent: the harness sent a malformed value. Check that nothing altered its output.",
}


def printable(text: str) -> str:
    """`text` with everything that a terminal might act on spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _mark(caveats: set[Caveat | None]) -> str:
    """The mark of a sum of figures with these caveats. An absent figure makes the sum a lower bound."""
    marks = {_MARKS.get(caveat, ">=") for caveat in caveats if caveat}
    return "~" if len(marks) > 1 else "".join(marks)


class Table:
    """Prints a row for each record as it comes, and at the end the total and what its caveats mean."""

    def __init__(self, estimate_cost: Estimator | None) -> None:
        self._estimate_cost = estimate_cost
        self._tally = Tally()
        self._rows = 0
        self._range: tuple[float, float] | None = None
        self._caveats: set[Caveat | None] = set()
        self._in_total: dict[str, set[Caveat | None]] = {"tokens": set(), "cost": set(), "estimate": set()}
        self._has_absent = self._has_unpriced = False

    def row(self, record: InvocationUsage) -> None:
        if not self._rows:
            self._print(f"{'#':>3} {'session':8} {'outcome':10}", [*_COLUMNS])
        self._rows += 1
        self._tally.add(record)
        estimate: CostEstimate | None = None
        if self._estimate_cost:
            estimate = self._estimate_cost(record)
            self._has_unpriced |= bool(record.tokens and not estimate)
        if estimate:
            low, high = self._range or (0.0, 0.0)
            self._range = low + estimate.low, high + estimate.high
        figures = {
            "tokens": (record.tokens, record.tokens_caveat),
            "cost": (record.cost, record.cost_caveat),
            "estimate": (estimate, record.tokens_caveat),
        }
        for name, (figure, caveat) in figures.items():
            self._in_total[name].add(Caveat.PARTIAL if figure is None else caveat)
        caveats = (record.tokens_caveat, record.cost_caveat)
        self._caveats.update(caveats)
        session = ascii(record.session_id or "-")[1:-1][-8:]
        cells = self._cells(
            record.tokens,
            record.cost,
            (estimate.low, estimate.high) if estimate else None,
            {name: _mark({caveat}) for name, (_, caveat) in figures.items()},
        )
        notes = dict.fromkeys(filter(None, ("unprompted" if record.unprompted else None, *caveats)))
        self._print(f"{self._rows:3} {session:8} {record.outcome:10}", cells, ", ".join(notes))

    def finish(self) -> None:
        if not self._rows:
            return
        total = self._tally.total()
        marks = {name: _mark(caveats) for name, caveats in self._in_total.items()}
        self._print(f"{'':3} {'total':19}", self._cells(total.tokens, total.cost, self._range, marks))
        legend = [f"{caveat}: {advice}" for caveat, advice in _ADVICE.items() if caveat in self._caveats]
        if self._has_absent:
            legend.append("A dash is an absent figure, which is not the same as zero.")
        if self._has_unpriced:
            legend.append("No estimate: the model is not named, or has no list price. Name one with --model.")
        if legend:
            print("", *(textwrap.fill(entry, _WIDTH, subsequent_indent="  ") for entry in legend), sep="\n", flush=True)

    def _cells(
        self, tokens: TokenUsage | None, cost: float | None, estimate: tuple[float, float] | None, marks: dict[str, str]
    ) -> list[str]:
        cache = tokens and tokens.cache
        counts = (tokens and tokens.input, cache and cache.read, cache and cache.write, tokens and tokens.output)
        cells = ["-" if count is None else f"{marks['tokens']}{count:,}" for count in counts]
        cells.append("-" if cost is None else f"{marks['cost']}${cost:.4f}")
        self._has_absent |= "-" in cells
        ends = dict.fromkeys(f"{end:.4f}" for end in estimate or ())
        return [*cells, f"{marks['estimate']}${'-'.join(ends)}" if ends else "-"]

    def _print(self, label: str, cells: list[str], notes: str = "") -> None:
        padded = [cell.rjust(width) for cell, width in zip(cells, _COLUMNS.values(), strict=True)]
        line = " ".join([label, *(padded if self._estimate_cost else padded[:-1])])
        if len(line) > _WIDTH:
            line = textwrap.fill(re.sub(" +", " ", line), _WIDTH)
        if notes:
            line += f"  {notes}" if len(line) + len(notes) + 2 <= _WIDTH else f"\n{'':13}{notes}"
        print(line, flush=True)
