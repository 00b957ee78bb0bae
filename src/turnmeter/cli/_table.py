"""The table: which columns each report has, a row's one mark, and the legend."""

import textwrap
from functools import reduce
from itertools import product

from typing_extensions import override

from .._values.records import Caveat, InvocationUsage, Outcome
from .._values.sums import add_caveats
from .._values.tokens import disjoint_tokens
from ._cells import ABSENT, COUNTS, MARKS, NO_FIGURE, adding_up, count_cells, dollars, project_cell
from ._groups import PERIODS, Groups, Key, Sum, local_time
from ._layout import BOLD, CYAN, DIM, GAP, YELLOW, Column, Layout, Row, drawn, screen_width, styled
from ._pricing import Pricing
from ._remarks import remarks
from ._text import printable
from ._views import View

_LEGEND = {
    Caveat.PARTIAL: "at least this: some work was not counted, or has no price",
    Caveat.SHARED: "at most this: it may hold spend twice, or other runs' (see --fresh, --state)",
    Caveat.APPROXIMATE: "about this: it may be off either way",
    Caveat.BASELINE_UNKNOWN: "a resumed session, with no earlier total: name its earlier runs first",
    Caveat.COUNTER_RESET: "the running total fell, as after /clear or with files out of order",
    Caveat.INVALID: "the harness sent a malformed value",
}
_NO_KEY = {"session": "no session", "model": "no name", **dict.fromkeys(PERIODS, "no time")}
_LABELS = {
    "project": Column("project", "project", gives_way=1, keeps_its_end=True),
    "model": Column("model", "model", gives_way=2, keeps_its_end=True),
    "harness": Column("harness", "harness", gives_way=3),
    "session": Column("session", "session", gives_way=4),
}
_SHORT_TITLES = {"cache read": "cached", "cache write": "written"}
_TOKEN_CHOICES = (
    [Column(name, name, is_number=True) for name in COUNTS],
    [Column(f"short {name}", _SHORT_TITLES.get(name, name), is_number=True) for name in COUNTS],
    [Column("short tokens", "tokens", is_number=True)],
)
# Rows that are printed as they come get room for these.
_USUAL = {"#": "999", "session": "12345678", "outcome": "unfinished"} | count_cells(disjoint_tokens(*[99_999] * 4))
_USUAL_MONEY = {"cost": "$99.9999", "estimate": "$99.9999", "mark": ">="}
_SHORTEST_BAR, _LONGEST_BAR = 10, 30
_ROOM_FOR_A_SESSION = 100  # columns
_FINE_PLACES = 4  # One invocation costs cents.

Amounts = dict[str, float | None]  # by column


class Table(View):
    def __init__(self, pricing: Pricing) -> None:
        super().__init__(pricing)
        self._layout: Layout | None = None
        self._total = Sum()
        self._shown: set[Caveat | None] = set()

    # A row for each record

    @override
    def expect(self, records: list[InvocationUsage], *, by_time: bool) -> None:
        if records and not self._layout:
            total = Sum()
            for record in records:
                total.add(record, [])
            rows = [_labels_of(number, record) for number, record in enumerate(records, 1)]
            self._start_records([*rows, count_cells(total.tally.tokens), _USUAL_MONEY], by_time=by_time)

    @override
    def record(self, record: InvocationUsage) -> None:
        layout = self._layout or self._start_records([_USUAL, _USUAL_MONEY], by_time=False)
        prices, alone = self._pricing.of(record), Sum()
        alone.add(record, prices)
        self._total.add(record, prices)
        labels = _labels_of(self._total.tally.invocations, record)
        mark = self._mark(record.tokens_caveat, record.cost_caveat, alone)
        print(layout.line(labels | self._figures(alone, _FINE_PLACES) | {"mark": mark}), flush=True)

    @override
    def end_of_records(self) -> None:
        if self._layout:
            row = {"session": "total"} | self._sum_cells(self._total, _FINE_PLACES)
            self._end(self._layout, row, self._total, _FINE_PLACES)

    def _start_records(self, rows: list[Row], *, by_time: bool) -> Layout:
        session, outcome = Column("session", "session"), Column("outcome", "outcome")
        labels = [[Column("#", "#", is_number=True), session, outcome]]
        if by_time:
            started = Column("started", "started")
            labels = [[started, _LABELS["harness"], session, _LABELS["project"], outcome]]
            labels.append([started, _LABELS["harness"], session, outcome])
        self._layout = Layout(self._choices(labels), rows)
        print(self._layout.header(), flush=True)
        return self._layout

    # A row for each group

    @override
    def groups(self, groups: Groups) -> None:
        in_order = groups.in_order()
        if not in_order:
            return
        amounts = [self._amounts(group) for _, group in in_order]
        largest = max(amount or 0 for by_name in amounts for amount in by_name.values())
        places = 2 if largest >= 1 else _FINE_PLACES
        rows = [_key_cells(groups.by, key, group) | self._sum_cells(group, places) for key, group in in_order]
        total = {groups.by[0]: "total"} | self._sum_cells(groups.total, places)
        _round_to_add_up(rows, total, amounts, places)

        has_bars = largest > 0 and not PERIODS.keys().isdisjoint(groups.by)
        spare = 0
        if has_bars and len(groups.by) == 1:  # The bars of such a table are worth shorter counts.
            spare = GAP + _SHORTEST_BAR
        layout = Layout(self._group_choices(groups.by, has_amounts=largest > 0), [*rows, total], spare=spare)
        bars = [""] * len(rows)
        if has_bars:
            bars = _bars(amounts, largest, room=layout.room - layout.width - GAP)
        print(layout.header())
        for row, bar in zip(rows, bars, strict=True):
            print(layout.line(row, after=styled(bar, CYAN)))
        self._end(layout, total, groups.total, places)

    def _group_choices(self, by: list[str], *, has_amounts: bool) -> list[list[Column]]:
        """A session's id takes half of a narrow terminal, and is kept whole. The year goes, and then the tokens."""
        if "session" not in by or screen_width() >= _ROOM_FOR_A_SESSION:
            return self._choices([_label_columns(by, Column("date", "date"))])
        labels = _label_columns(by, Column("short date", "date"))
        choices = self._choices([labels])
        if has_amounts:
            choices.append([*labels, *self._money_columns()])
        return choices

    # Both

    def _choices(self, labels: list[list[Column]]) -> list[list[Column]]:
        """All four counts are worth more than the labels that can be left out."""
        full, short, summed = _TOKEN_CHOICES
        pairs = [*product(labels, [full, short]), *product(labels, [summed])]
        return [[*some, *tokens, *self._money_columns()] for some, tokens in pairs]

    def _money_columns(self) -> list[Column]:
        amounts = [Column(name, name, is_number=True) for name in self._amounts(Sum())]
        return [*amounts, Column("mark", "", style=YELLOW)]

    def _amounts(self, group: Sum) -> Amounts:
        price = group.price.low if group.price else None
        if self._pricing.apart:
            return {"cost": group.tally.cost, "estimate": price}
        return {"cost": price if self._pricing.is_installed else group.tally.cost}

    def _figures(self, group: Sum, places: int) -> dict[str, str]:
        money = {name: dollars(amount, places) for name, amount in self._amounts(group).items()}
        return count_cells(group.tally.tokens) | money

    def _sum_cells(self, group: Sum, places: int) -> dict[str, str]:
        mark = self._mark(group.tally.tokens_caveat, group.cost_caveat, group)
        return self._figures(group, places) | {"mark": mark}

    def _mark(self, of_tokens: Caveat | None, of_cost: Caveat | None, group: Sum) -> str:
        """A row has one mark for all its figures. A range is shown by its low end, so it is marked `>=`."""
        caveats = {of_tokens}
        if self._pricing.apart or group.price is None:
            caveats.add(of_cost)
        if price := group.price:
            caveats.add(price.caveat)
            if price.high > price.low:
                caveats.add(Caveat.PARTIAL)
        if reasons_for_no_figure := caveats - {None, *MARKS}:
            self._shown |= reasons_for_no_figure
            return NO_FIGURE
        caveat = reduce(add_caveats, caveats)
        self._shown.add(caveat)
        return MARKS[caveat] if caveat else ""

    def _end(self, layout: Layout, row: Row, total: Sum, places: int) -> None:
        print(layout.rule(), layout.line(row, BOLD), sep="\n", flush=True)
        legend = [f"{MARKS.get(each, NO_FIGURE):3}{words}" for each, words in _LEGEND.items() if each in self._shown]
        notes = [*remarks(total, self._pricing, places), *legend, *self.footnotes]
        if notes:
            wrapped = (textwrap.fill(note, screen_width(), subsequent_indent="   ") for note in notes)
            print("", *(styled(note, DIM) for note in wrapped), sep="\n", flush=True)


def _labels_of(number: int, record: InvocationUsage) -> dict[str, str]:
    outcome: str = record.outcome
    if record.unprompted and record.outcome is Outcome.COMPLETED:
        outcome = "unprompted"
    escaped_id = ascii(record.session_id or ABSENT)[1:-1]
    return _when_and_where(record) | {"#": str(number), "session": escaped_id[:8], "outcome": outcome}


def _key_cells(by: list[str], key: Key, group: Sum) -> dict[str, str]:
    cells = {}
    if "session" in by and group.first:
        cells = _when_and_where(group.first)
    for name, value in zip(by, key, strict=True):
        if name == "project":
            cells[name] = project_cell(value)
        else:
            cells[name] = printable(value or _NO_KEY.get(name, ABSENT))
    return cells


def _when_and_where(record: InvocationUsage) -> dict[str, str]:
    cells = {"harness": printable(record.harness), "project": project_cell(record.project)}
    started = local_time(record.started_at)
    if started is None:
        return cells | {"started": "no time", "date": "no time", "short date": ABSENT}
    day = f"{started:%Y-%m-%d}"
    return cells | {"started": f"{day} {started:%H:%M}", "date": day, "short date": f"{started:%m-%d}"}


def _round_to_add_up(rows: list[dict[str, str]], total: dict[str, str], amounts: list[Amounts], places: int) -> None:
    for name in amounts[0]:
        *cells, total[name] = adding_up([of_row[name] for of_row in amounts], places)
        for row, cell in zip(rows, cells, strict=True):
            row[name] = cell


def _label_columns(by: list[str], date: Column) -> list[Column]:
    """A session's row also says when and where it was, and by which harness."""
    names = [*by]
    if "session" in by:
        if PERIODS.keys().isdisjoint(by):
            names.append("date")
        names += ["harness", "project"]
    known = _LABELS | {"date": date}
    return [known.get(name, Column(name, name)) for name in dict.fromkeys(names)]


def _bars(amounts: list[Amounts], largest: float, room: int) -> list[str]:
    """A bar for the amount in each row's last column."""
    bars = []
    for of_row in amounts:
        *_, amount = of_row.values()
        bars.append(_bar((amount or 0) / largest * min(room, _LONGEST_BAR)))
    return bars


def _bar(length: float) -> str:
    whole, eighths = divmod(round(max(length, 0) * 8), 8)
    return drawn("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "#" * round(length))
