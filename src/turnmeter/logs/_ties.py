"""Which sessions must be read together, because one may hold copies of another's lines or go on with its work."""

from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import NamedTuple


class Ties(NamedTuple):
    """The ids in a session's files, each as its `fingerprint`."""

    ids: Sequence[int] = ()
    """Two sessions that share one of these are tied."""
    launched: Sequence[int] = ()
    """The names of work that it launched. These are not unique, and tie it only to a session that `continues` one."""
    continues: Sequence[int] = ()


def fingerprint(name: object) -> int:
    """A hash that is the same in every process. A collision only has two sessions read together."""
    return int.from_bytes(blake2b(ascii(name).encode(), digest_size=7).digest())


def tied_groups(sessions: Sequence[Ties]) -> list[list[int]]:
    """The indexes of the sessions, in groups that have no tie between them. The order is kept."""
    group_of = [[index] for index in range(len(sessions))]
    for earlier, later in _tied_pairs(sessions):
        if group_of[earlier] is group_of[later]:
            continue
        joined = sorted(group_of[earlier] + group_of[later])
        for index in joined:
            group_of[index] = joined
    return [group for index, group in enumerate(group_of) if group[0] == index]


def _tied_pairs(sessions: Sequence[Ties]) -> Iterator[tuple[int, int]]:
    launched = {name for ties in sessions for name in ties.launched}
    continued = launched.intersection(name for ties in sessions for name in ties.continues)
    last_session_with: dict[int, int] = {}
    for index, ties in enumerate(sessions):
        names = {*ties.ids, *continued.intersection(ties.launched), *continued.intersection(ties.continues)}
        shared = names & last_session_with.keys()
        for earlier in {last_session_with[name] for name in shared}:
            yield earlier, index
        last_session_with.update(dict.fromkeys(names, index))
