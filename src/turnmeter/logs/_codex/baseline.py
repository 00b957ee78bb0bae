"""Where a process starts that resumes a thread."""

from collections.abc import Callable

from turnmeter import Caveat
from turnmeter.adapters.codex.usage import normalize
from turnmeter.kit import Baseline, Fields, fields, readable, text

from .._files import lines, without_copies
from .files import CodexLog
from .rollout import is_noise


def last_total(own: list[CodexLog], find: Callable[[str], list[CodexLog]]) -> Baseline:
    """The total at the end of a thread's latest file. One with none starts from where its `history_base` points."""
    files = without_copies(own)
    path, end = files[-1].path, None
    is_proven = len(files) < 2 or files[-2].began != files[-1].began  # or else copies of it went on apart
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
    tokens = readable(normalize, total)
    if tokens is None and total is not None:
        return Baseline()
    totals = {"": tokens} if tokens else {}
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
        if isinstance(end, int) and isinstance(ordinal, int) and ordinal >= end:
            break
        base = base or fields(payload.get("history_base"))
        if payload.get("type") == "token_count" and payload.get("info"):
            total, is_whole = fields(payload["info"]).get("total_token_usage"), True
    return total, base, is_whole
