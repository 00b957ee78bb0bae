"""The end of a block with `logs=`: what each session's log adds to the books."""

from collections.abc import Collection, Sequence

from ..logs._format import Counterpart
from ._books import Books
from ._logs import read_against
from ._parts import Part
from ._rows import Stored, in_session


def settle(books: Books, prompts: Sequence[Counterpart], of_this_run: Part, ids: Collection[str]) -> dict[str, Stored]:
    """Put a session's log into the books. Return what now stands for any of the run's `ids` that it changed."""
    if not prompts or of_this_run.session is None:
        return {}
    parts = [stored.part for stored in in_session(books.tx, of_this_run.session)]
    reading = read_against(parts, prompts, of_this_run)
    stored = {part.id: books.put(part) for part in reading.changed}
    of_the_run = {name: each for each in stored.values() for name in each.part.names if name in ids}

    # The log stands in for the blank parts. This run's own stays unless the log had a new prompt, which may be late.
    for blank in [part for part in parts if part.is_blank]:
        is_answered = reading.is_whole and blank.run_id != of_this_run.run_id
        if reading.unseen or is_answered:
            books.remove(blank.id)
        if reading.unseen and blank.id in ids:
            of_the_run[blank.id] = stored[reading.unseen[-1].id]
    return of_the_run


def with_their_logs(parts: Sequence[Part], prompts: Sequence[Counterpart], of_this_run: Part) -> list[Part]:
    """Those of a run's parts that the log has, each with its counterpart, for when the books cannot be reached."""
    by_id = {part.id: part for part in parts if part.session == of_this_run.session}
    completed = []
    for logged in read_against([*by_id.values()], prompts, of_this_run).changed:
        for id in by_id.keys() & logged.names:
            completed.append(by_id[id].named(*logged.names).having(logged=logged.logged))
    return completed
