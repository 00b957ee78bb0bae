"""Which mark a first step starts from. It is the first of these that there is, whatever order the marks came in:

| Start                                                       | Caveat                                              |
|-------------------------------------------------------------|-----------------------------------------------------|
| 1. this very total, if the harness may have sent it again   | none                                                |
| 2. any mark, or zero, from which the witness proves it      | none                                                |
| 3. zero, where each process starts there                    | `shared`, if the process may have served a prompt   |
| 4. the session's highest mark below it, or what a log says  | none, if it needs no proof or the log says so       |
| 5. the highest that its source had when the run began       | none, where the log says so                         |
| 6. zero, if a run saw the session begin                     | none                                                |

From 4 on, "none" also needs that nothing speaks against the start: a complete witness that is smaller than the step, or
a mark whose total may have risen unseen. Otherwise the step is `shared` if it is sure to hold all of its own prompt,
and `approximate` if it is not. A step that is smaller than its witness has no start at all. `_cut` adds the same caveat
to an unproven step in which a loose part lies, such as the prompt of a worker that was killed.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._accounting.place import FirstStep
from .._accounting.steps import Baseline, token_steps
from .._accounting.witness import ByModel, matches_a_row, proves
from .._values.records import Caveat
from .._values.sums import add_caveats
from .._values.tokens import TokenUsage, covers, four_counts, has_tokens, sum_tokens
from ._parts import Part, size_of

ZERO = Baseline(tokens={}, cost=0.0, cost_by_model={})


class Start(NamedTuple):
    mark: Baseline
    steps: ByModel
    """The growth of the tokens from there, by model."""
    caveat: Caveat | None = None
    is_proven: bool = False
    is_a_restart: bool = False

    @property
    def tokens(self) -> TokenUsage:
        return sum_tokens(self.steps.values())


class _Candidates:
    """The marks around a part that its step's total has passed, as starts, by where each comes from."""

    def __init__(self, part: Part, step: FirstStep, neighbours: Sequence[Part]) -> None:
        others = [other for other in neighbours if not other.is_same(part)]
        self.of_session = [other for other in others if other.session == part.session]
        self._earlier = [other for other in others if _is_before(other, part)]
        self._of_source = [other for other in self._earlier if other.session == part.source]
        self._part = part
        self._step = step
        self.own = self._starts_after(other for other in self._earlier if other.session == part.session)
        self.inherited = self._starts_after(self._of_source)
        self.promised = _starts(step, [part.promised])
        self.zero = Start(ZERO, step.tokens or {})

    def all(self) -> list[Start]:
        starts = [*self.own, *self.promised, self.zero, *_starts(self._step, self._step.fallbacks), *self.inherited]
        if not self.own:  # A fork need not name its source.
            starts += self._starts_after(self._earlier)
        return starts

    def likely(self) -> list[Start]:
        """The session's own marks, or else its source's. A source may go on after it is forked."""
        if self.own:
            return self.own
        by_then = self._starts_after(other for other in self._of_source if other.began <= self._part.began)
        if by_then:
            return by_then
        return sorted(self.inherited, key=_size)[:1]  # All the source's streams came late, so the lowest is likely.

    def may_follow_a_prompt(self) -> bool:
        """Whether the process that gave the part may have served an earlier prompt."""
        if any(map(_size, self.own)):
            return True
        return any(other.mark is None for other in self.of_session)

    def _starts_after(self, parts: Iterable[Part]) -> list[Start]:
        return _starts(self._step, (part.mark for part in parts))


def start_of(part: Part, step: FirstStep, neighbours: Sequence[Part]) -> Start | None:
    """The start of a part's step, by the table above. The `neighbours` are the parts that may bear on it."""
    starts = _Candidates(part, step, neighbours)
    zero = starts.zero

    for start in (*starts.own, *starts.inherited):
        if step.may_repeat and not start.tokens.total:
            return start._replace(is_proven=True)

    for start in starts.all():
        if _is_proven(step, start):
            return start._replace(is_proven=True)

    if step.restarts and not _is_too_large(step, zero):
        caveat = Caveat.SHARED if starts.may_follow_a_prompt() else step.caveat
        return zero._replace(caveat=caveat, is_a_restart=True)

    if likely := [*starts.promised, *starts.likely()]:
        highest = max(likely, key=_size)
        is_promised = highest in starts.promised
        if not starts.own and _may_hold_older_prompts(part, highest):
            is_promised = False
        return _unproven(step, highest, is_promised=is_promised, is_own=bool(starts.own))

    if _was_seen_to_begin(part, step, starts.of_session):
        caveat = caveat_for_extra_spend(step) if _is_too_large(step, zero) else None
        return zero._replace(caveat=add_caveats(caveat, step.caveat))
    return None


def _size(start: Start) -> int:
    return size_of(start.mark)


def caveat_for_extra_spend(step: FirstStep) -> Caveat:
    """The caveat of a step that may hold other invocations' spend. An incomplete witness cannot bound it."""
    if step.saw_all or step.witness is None:
        return Caveat.SHARED
    return Caveat.APPROXIMATE


def _unproven(step: FirstStep, start: Start, *, is_promised: bool, is_own: bool) -> Start | None:
    """Rows 4 and 5 of the table."""
    if step.witness and not covers(start.tokens, step.witness):
        return None
    caveat = _caveat_of_unproven(step, start, is_promised=is_promised, is_own=is_own)
    return start._replace(caveat=add_caveats(caveat, step.caveat))


def _caveat_of_unproven(step: FirstStep, start: Start, *, is_promised: bool, is_own: bool) -> Caveat | None:
    figure = "cost" if step.tokens is None else "tokens"
    if step.may_restart or figure in start.mark.doubted:
        return Caveat.APPROXIMATE
    is_vouched_for = is_promised or (is_own and _needs_no_proof(step))
    if is_vouched_for:
        is_spoken_against = _is_too_large(step, start) or figure in start.mark.behind
        return caveat_for_extra_spend(step) if is_spoken_against else None
    if is_own or step.saw_all:
        return caveat_for_extra_spend(step)
    return Caveat.APPROXIMATE  # The session may have been forked at an earlier mark of its source.


def _needs_no_proof(step: FirstStep) -> bool:
    """A witness that may be a repeat is only the latest request, so it cannot prove a longer step."""
    return step.witness is None or step.may_repeat


def _may_hold_older_prompts(part: Part, start: Start) -> bool:
    """A log says where a new process starts. One that was running may have served prompts that the ledger never saw."""
    if not part.follows_other_spend or part.logged is None or part.logged.tokens is None:
        return False
    return not covers(part.logged.tokens, start.tokens)


def _was_seen_to_begin(part: Part, step: FirstStep, of_session: Sequence[Part]) -> bool:
    for each in (part, *of_session):
        if each.follows_other_spend or each.source:  # A fork begins with its source's totals.
            return False
    if not part.is_resumed and not step.is_resumed:
        return True
    # A run that named no session seems to have begun one, but not if it came after this step.
    return any(not other.is_resumed and other.size < part.step_size for other in of_session)


def _is_before(other: Part, part: Part) -> bool:
    """Of two that end at one mark, the one that spent something reached it, or else the one that came first."""
    if other.mark is None:
        return False
    if part.mark is None or other.size < part.size:
        return True
    if _spent_nothing(other) != _spent_nothing(part):
        return _spent_nothing(part)
    return other.began < part.began


def _spent_nothing(part: Part) -> bool:
    if part.step and part.step.witness:
        return not part.step.witness.total
    if part.told is None:
        return False
    return not has_tokens(part.told.tokens)


def _starts(step: FirstStep, marks: Iterable[Baseline | None]) -> list[Start]:
    """The starts at those of the marks that the step's total has passed."""
    starts = (_start_at(step, mark) for mark in marks if mark)
    return [start for start in starts if start]


def _start_at(step: FirstStep, mark: Baseline) -> Start | None:
    if step.tokens is None:
        if mark.cost is None or step.cost is None or mark.cost > step.cost:
            return None
        return Start(mark, {})
    steps = token_steps(mark.tokens, step.tokens)
    if steps is None:
        return None
    start = Start(mark, steps)
    # With no witness, a mark at the step's own total is its end, as a log or an older ledger stored it.
    is_its_own_end = step.witness is None and not start.tokens.total
    return None if is_its_own_end else start


def _is_proven(step: FirstStep, start: Start) -> bool:
    """By the witness, or by the input of all the requests shown, which takes in those of subagents."""
    if step.witness is None:
        return False
    if proves(step.witness, start.mark.tokens, start.steps):
        return True
    if not step.shown or not covers(start.tokens, step.witness):
        return False
    return _inputs(start.tokens) == _inputs(sum_tokens(step.shown.values()))


def _inputs(tokens: TokenUsage) -> tuple[int, int, int]:
    input, read, write, _ = four_counts(tokens)
    return input, read, write


def _is_too_large(step: FirstStep, start: Start) -> bool:
    if step.witness is None or not step.saw_all:
        return False
    return not matches_a_row(step.witness, start.steps)
