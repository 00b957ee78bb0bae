"""The command's table, which fits 100 columns, and the legend under it."""

import re
import textwrap
from typing import TYPE_CHECKING

from .._values.records import Caveat, InvocationUsage
from .._values.tokens import TokenUsage
from ._pricing import Pricing
from ._sums import Sum

if TYPE_CHECKING:
    from ..prices import CostEstimate

WIDTH = 100
_MARKS = {Caveat.PARTIAL: ">=", Caveat.SHARED: "<=", Caveat.APPROXIMATE: "~"}
_ADVICE = {
    Caveat.PARTIAL: "(>=) a lower bound: work was done that the harness did not count, such as an aborted request "
    "or a subagent. Your provider's bill has the rest.",
    Caveat.SHARED: "(<=) an upper bound: it may hold other invocations' spend. Pass --fresh if the session was "
    "new, or meter all of its runs with one --state FILE.",
    Caveat.APPROXIMATE: "(~) may be off either way: the harness guessed, a message was lost, or prompts overlapped. "
    "Check it against your provider's bill.",
    Caveat.BASELINE_UNKNOWN: "absent: the session was resumed, with no earlier total to subtract. Name its earlier "
    "runs first, or meter all of them with one --state FILE.",
    Caveat.COUNTER_RESET: "absent: the running total fell, as after /clear or where files are out of order. Later "
    "rows count from the new total.",
    Caveat.INVALID: "absent: the harness sent a malformed value. Check that nothing altered its output.",
}
_ABSENT = "A dash is an absent figure, which is not the same as zero."
_ESTIMATED = "A star marks a cost that is, in whole or in part, an estimate at list prices."
_UNPRICED = "No estimate: the model is not named, or has no list price. Name one with --default-model or --model."
_NO_EXTRA = "Some costs were not reported. To estimate them, install the `prices` extra: turnmeter[prices]."


def printable(text: str) -> str:
    """`text` with everything that a terminal might act on spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def label(text: str, width: int) -> str:
    """The end of a harness's text in ASCII, so that it takes just that many columns."""
    return ascii(text)[1:-1][-width:].ljust(width)


class Table:
    """Prints lines of one layout, and keeps what the legend must explain."""

    def __init__(self, pricing: Pricing, count_widths: tuple[int, int, int, int]) -> None:
        self._pricing = pricing
        self._columns = dict(zip(("input", "cache read", "cache write", "output"), count_widths, strict=True))
        self._columns |= {"cost": 10, "estimate": 19} if pricing.apart else {"cost": 10}
        self._caveats: set[Caveat | None] = set()
        self._remarks: set[str] = set()

    def header(self, start: str) -> None:
        self._print(start, [*self._columns])

    def note(self, record: InvocationUsage, price: "CostEstimate | None") -> list[Caveat]:
        """Keep what a record needs explained, and return the caveats of the figures that are shown."""
        replaces_cost = price is not None and not self._pricing.apart
        caveats = [record.tokens_caveat, price.caveat if price and replaces_cost else record.cost_caveat]
        self._caveats.update(caveats)
        if record.tokens and not price and self._pricing.is_installed:
            self._remarks.add(_UNPRICED)
        elif record.tokens and not price and record.cost is None:
            self._remarks.add(_NO_EXTRA)
        return [*dict.fromkeys(filter(None, caveats))]

    def record(self, start: str, record: InvocationUsage, price: "CostEstimate | None") -> None:
        notes = ["unprompted"] * record.unprompted + [*self.note(record, price)]
        costs = self._costs(record.cost, record.cost_caveat, price, price.caveat if price else None)
        self._print(start, self._counts(record.tokens, record.tokens_caveat) + costs, ", ".join(notes))

    def sum(self, start: str, sum: Sum) -> None:
        total = sum.tally.total()
        costs = self._costs(total.cost, sum.tally.cost_caveat, sum.price, sum.price_caveat)
        self._print(start, self._counts(total.tokens, sum.tally.tokens_caveat) + costs)

    def legend(self) -> None:
        entries = [f"{caveat}: {advice}" for caveat, advice in _ADVICE.items() if caveat in self._caveats]
        entries += [remark for remark in (_ABSENT, _ESTIMATED, _UNPRICED, _NO_EXTRA) if remark in self._remarks]
        if entries:
            print("", *(textwrap.fill(entry, WIDTH, subsequent_indent="  ") for entry in entries), sep="\n", flush=True)

    def _counts(self, tokens: TokenUsage | None, caveat: Caveat | None) -> list[str]:
        if tokens is None:
            return ["-"] * 4
        cache = tokens.cache
        counts = (tokens.input, cache.read if cache else None, cache.write if cache else None, tokens.output)
        mark = _mark(caveat)
        return [_count(count, mark, width) for count, width in zip(counts, self._columns.values(), strict=False)]

    def _costs(
        self, cost: float | None, caveat: Caveat | None, price: "CostEstimate | None", price_caveat: Caveat | None
    ) -> list[str]:
        reported = "-" if cost is None else _dollars(caveat, cost, cost)
        priced = "-" if price is None else _dollars(price_caveat, price.low, price.high)
        if self._pricing.apart:
            return [reported, priced]
        if price and not price.reported:
            self._remarks.add(_ESTIMATED)
            return [f"{priced}*"]
        return [priced if price else reported]

    def _print(self, start: str, cells: list[str], notes: str = "") -> None:
        if "-" in cells:
            self._remarks.add(_ABSENT)
        line = " ".join(
            [start, *(cell.rjust(width) for cell, width in zip(cells, self._columns.values(), strict=True))]
        )
        if len(line) > WIDTH:
            line = textwrap.fill(re.sub(" +", " ", line), WIDTH)
        if notes:
            line += f"  {notes}" if len(line) + len(notes) + 2 <= WIDTH else f"\n{'':13}{notes}"
        print(line, flush=True)


def _mark(caveat: Caveat | None) -> str:
    return _MARKS.get(caveat, "") if caveat else ""


def _count(count: int | None, mark: str, width: int) -> str:
    """In full if it fits its column, and otherwise in millions or billions."""
    if count is None:
        return "-"
    forms = (f"{mark}{count:,}", f"{mark}{count / 1e6:,.2f}M", f"{mark}{count / 1e9:,.2f}B")
    return next((form for form in forms if len(form) <= width), f"{mark}{count:.1e}")


def _dollars(caveat: Caveat | None, low: float, high: float) -> str:
    places = 4 if high < 10 else 2 if high < 10_000 else 0
    return f"{_mark(caveat)}${'-'.join(dict.fromkeys(f'{end:.{places}f}' for end in (low, high)))}"
