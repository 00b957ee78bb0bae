"""The requests that only `usage_record.jsonl` holds.

Side queries have no line: the suggestion that follows most prompts in the terminal, `/btw`, and the one of `web_fetch`.
They are in the totals that a process saves as it leaves a session, which start from the chat's earlier requests.
"""

from collections import Counter
from datetime import datetime

from turnmeter import Caveat
from turnmeter.kit import Fields, as_time, dig, fields, has_unknown_count, text

from .._prompts import LoggedPrompt
from .chat import Chat, Request
from .counts import SAVED_NAMES, checked_tokens, integers, normalize


def count_side_queries(chat: Chat, saved: Fields) -> None:
    """Count what saved totals hold beyond the chat's requests.

    The number of requests tells whether there is any, since the tokens also differ by a tool's prompt.
    """
    rows = dig(saved, "models")
    shown = _requests_until(as_time(saved.get("timestamp")), chat.requests)
    unshown = Counter({model: _number_of_requests(row) for model, row in rows.items()})
    unshown.subtract(request.model or "" for request in shown)
    if unshown.total() <= 0:
        return
    # The record is dated in the chat, since a report that starts at a later day leaves the chat's file out.
    times = [request.at for request in shown if request.at]
    last_time = times[-1] if times else as_time(chat.log.began)
    aside = chat.prompts.aside(last_time, chat.log.session, f"side-{saved.get('startTime')}")
    if min(unshown.values()) < 0:  # The totals did not start from the chat's requests.
        aside.note(Caveat.PARTIAL)
        return
    for model, number in unshown.items():
        if number:
            _count_the_rest(aside, model, fields(rows[model]), shown)
    if has_unknown_count(normalize, rows):
        aside.note(Caveat.APPROXIMATE, "tokens")


def _requests_until(time: datetime | None, requests: list[Request]) -> list[Request]:
    if time is None:
        return requests
    return [request for request in requests if request.at is None or request.at <= time]


def _count_the_rest(aside: LoggedPrompt, model: str, row: Fields, shown: list[Request]) -> None:
    """Count one model's row of the saved totals, less the chat's requests to that model."""
    rest = Counter(integers(row, SAVED_NAMES))
    for request in shown:
        if request.model == model:
            rest.subtract(request.counts)
    if not rest or min(rest.values()) < 0:
        aside.note(Caveat.PARTIAL)
    elif any(rest.values()):  # A query that was refused adds nothing.
        aside.add_sum(checked_tokens(aside, rest), model=text(model))


def _number_of_requests(row: object) -> int:
    number = fields(row).get("requests")
    return number if isinstance(number, int) else 0
