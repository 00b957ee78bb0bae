"""Codex's rollouts. Observed from 0.47.0 to 0.177.3.

Each thread has a file, subagents and reviewers too. `files` groups them into sessions, `rollout` reads one as `turn`s,
and `session` credits the subagents' turns to the prompts'.
"""

import re
from collections.abc import Sequence

from turnmeter.kit import Baseline, Fields

from .._format import LogFormat, folder_from
from .._search import logs_beside
from .baseline import last_total
from .files import FOLDERS, CodexLog, by_session, identify, may_go_with, places_beside
from .session import counterparts, read

_TYPES = ("session_meta", "event_msg", "response_item", "turn_context")


def _owns(line: Fields) -> bool:
    return "payload" in line and line.get("type") in _TYPES


def _sessions(found: list[CodexLog], roots: Sequence[str]) -> list[list[CodexLog]]:
    places = places_beside(found, roots)
    beside = logs_beside(places, FORMAT, may_go_with(found))
    return by_session(found, [*beside])


def _baseline(named: list[CodexLog], thread_id: str) -> Baseline | None:
    """A resumed thread starts from the last `token_count` of its latest file. A revert starts another file."""
    places = places_beside(named, [log.path for log in named])

    def find(name_part: str) -> list[CodexLog]:
        found = logs_beside(places, FORMAT, lambda name: name_part in name)
        return sorted(found, key=lambda log: log.began)

    own = [log for log in [*named, *find(thread_id)] if log.session == thread_id]
    return last_total(own, find) if own else None


FORMAT: LogFormat[CodexLog] = LogFormat(
    harness="codex",
    home=lambda: folder_from("CODEX_HOME", "~/.codex"),
    variables=("CODEX_HOME",),
    folders=FOLDERS,
    names=re.compile(r"rollout-.+\.jsonl(\.gz|\.zst)?$"),
    owns=_owns,
    identify=identify,
    sessions=_sessions,
    read=read,
    counterparts=counterparts,
    baseline=_baseline,
)
