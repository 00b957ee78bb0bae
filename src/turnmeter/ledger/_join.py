"""Two parts that are one invocation, joined: the better stream, the better log, the surer mark, and all names."""

from collections.abc import Callable, Sequence

from .._values.records import Caveat, InvocationUsage, is_better, merit
from ._cut import record_of
from ._parts import Kind, Part

Neighbours = Callable[[Part], Sequence[Part]]


def joined(old: Part, charged: InvocationUsage | None, new: Part, neighbours_of: Neighbours) -> Part:
    """`old` is stored, and `charged` is its record."""
    base = new if _takes_the_lead(new, old, neighbours_of) else old
    session = _session_of(old, new)
    # A log's reading places a prompt better than the time at which its stream came.
    placed_first, placed_second = (new, old) if new.kind is Kind.LOGGED else (old, new)
    floors = [part.floor for part in (placed_first, placed_second) if part.session == session]
    part = base.having(
        names=old.named(*new.names).names,
        session=session,
        tags=new.tags | old.tags,  # a tag keeps its first value
        logged=_better_log(old, charged, new),
        may_count_twice=placed_first.may_count_twice,
        earlier_sizes=old.earlier_sizes,
        mark=_surer_part(base, new, old).mark,
        floor=next((floor for floor in floors if floor is not None), None),
        promised=_first_promise(session, placed_first, placed_second).promised,
        source=old.source or new.source,
        follows_other_spend=old.follows_other_spend or new.follows_other_spend,
        began=min(old.began, new.began),
    )
    if old.told and new.told:
        part = part.having(is_resumed=old.is_resumed and new.is_resumed)
    return part.having(is_open=part.is_open and not part.is_finished)


def _session_of(old: Part, new: Part) -> str | None:
    """A sign may be in a fork's source, and a stream may name its session late. A finished part stays where it is."""
    if old.is_finished:
        return old.session or new.session
    return new.session or old.session


def _takes_the_lead(new: Part, old: Part, neighbours_of: Neighbours) -> bool:
    """Whether the new part's stream stands. A run's latest replaces its earlier, and another run's has to be better."""
    if old.kind is Kind.SIGN:
        return True
    if new.told is None:
        return False
    if old.told is None or old.run_id == new.run_id:
        return True
    new = new.named(*old.names)
    neighbours = neighbours_of(new)
    new_record = record_of(new.having(logged=None), neighbours)
    old_record = record_of(old.having(logged=None), neighbours)
    assert new_record and old_record
    # A stream that is no surer must not win by its size: it may be larger only for lack of a hint that the first had.
    if _is_as_sure(new_record, old_record):
        return False
    return is_better(new_record, old_record)


def _is_as_sure(new: InvocationUsage, old: InvocationUsage) -> bool:
    if old.tokens is None or new.tokens_caveat is Caveat.PARTIAL:
        return False
    ours, theirs = merit(new), merit(old)
    return ours.is_finished == theirs.is_finished and ours.exact_figures == theirs.exact_figures


def _better_log(old: Part, charged: InvocationUsage | None, new: Part) -> InvocationUsage | None:
    if new.logged is None:
        return old.logged
    if new.kind is Kind.ADDED and _is_our_own(new.logged, old, charged):
        return old.logged
    if old.logged is None or is_better(new.logged, old.logged):
        return new.logged
    if new.kind is Kind.LOGGED and _is_a_later_reading(new.logged, old.logged):
        return new.logged
    return old.logged


def _is_a_later_reading(new: InvocationUsage, old: InvocationUsage) -> bool:
    """A log only grows, and what was exact in it may since have turned out to be uncertain."""
    if new.tokens is None or old.tokens is None:
        return False
    return new.tokens.total >= old.tokens.total


def _is_our_own(added: InvocationUsage, old: Part, charged: InvocationUsage | None) -> bool:
    """One of `run.records` that is given to `add` is no evidence. Taken as a log's, it would pin an outdated cut."""
    if old.told is None or charged is None:
        return False
    if added.invocation_id != old.told.invocation_id:
        return False
    if added.tokens and added.tokens.total in old.earlier_sizes:
        return True
    return not is_better(added, charged)


def _surer_part(base: Part, *others: Part) -> Part:
    """The part whose mark stands: a finished one, that of the leading stream first, or else the highest."""
    if base.mark and base.is_finished:
        return base
    marked = [part for part in (base, *others) if part.mark]
    return max(marked, key=lambda part: (part.is_finished, part.size), default=base)


def _first_promise(session: str | None, first: Part, second: Part) -> Part:
    """The part whose log said where it starts. A sign's promise was for another session if the run was a fork."""
    if first.promised and first.session == session:
        return first
    return second
