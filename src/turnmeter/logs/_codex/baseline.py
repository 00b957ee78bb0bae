"""Where a process starts that resumes a thread."""

from collections.abc import Callable

from turnmeter import Caveat
from turnmeter.adapters.codex.usage import normalize
from turnmeter.kit import Baseline, Fields, fields, readable, text

from .._files import lines, without_copies
from .files import CodexLog
from .noise import is_noise


def last_total(own: list[CodexLog], find: Callable[[str], list[CodexLog]]) -> Baseline:
    """The total at the end of a thread's latest file. If that has none, its `history_base` points to the total."""
    files = without_copies(own)
    path, end = files[-1].path, None
    copies_went_on_apart = len(files) > 1 and files[-2].began == files[-1].began
    is_proven = not copies_went_on_apart
    visited = {path}
    while True:
        total, base, is_whole = _scan(path, end)
        is_proven &= is_whole
        if total is not None or not base:
            break
        ending = f"{text(base.get('thread_id'))}.jsonl"
        sources = [log.path for log in find(ending) if log.path not in visited]
        if not sources:
            return Baseline()
        path, end = sources[0], base.get("end_ordinal_exclusive")
        visited.add(path)
    return _as_a_baseline(total, is_proven=is_proven)


def _as_a_baseline(total: object, *, is_proven: bool) -> Baseline:
    totals = {}
    if total is not None:
        tokens = readable(normalize, total)
        if tokens is None:
            return Baseline()
        totals[""] = tokens
    if not is_proven:
        return Baseline(tokens=totals, behind=("tokens",), doubted=("tokens",))
    return Baseline(tokens=totals, proven=True)


def _scan(path: str, end: object) -> tuple[object, Fields, bool]:
    """A file's last total before the ordinal `end`, its `history_base`, and whether no damage follows that total."""
    total: object = None
    base: Fields = {}
    is_whole = True
    for line in lines(path, is_noise):
        if isinstance(line, Caveat):
            is_whole = False
            continue
        ordinal, payload = line.get("ordinal"), fields(line.get("payload"))
        if _has_reached(ordinal, end):
            break
        base = base or fields(payload.get("history_base"))
        if payload.get("type") == "token_count" and payload.get("info"):
            total, is_whole = fields(payload["info"]).get("total_token_usage"), True
    return total, base, is_whole


def _has_reached(ordinal: object, end: object) -> bool:
    if not isinstance(ordinal, int) or not isinstance(end, int):
        return False
    return ordinal >= end
