"""The end of a block with `logs=`: what each session's log adds to the books."""

from collections.abc import Collection, Iterable, Sequence
from functools import partial

from .._accounting.steps import token_steps
from .._values.records import Caveat, InvocationUsage, ModelUsage, tokens_by_model
from .._values.sums import sum_by_model
from .._values.tokens import NO_TOKENS, TokenUsage, covers, excess, sum_tokens
from ..logs._format import Counterpart
from . import _rows as rows
from ._books import Books
from ._cut import row_for
from ._logs import Reading, its_run, read_against
from ._parts import MADE_UP, Part
from ._rows import Stored


def settle(books: Books, prompts: Sequence[Counterpart], of_this_run: Part, ids: Collection[str]) -> dict[str, Stored]:
    """Put a session's log into the books. Return what now stands for any of the run's `ids` that it changed."""
    session = of_this_run.session
    if not prompts or session is None:
        return {}
    parts = [stored.part for stored in rows.in_session(books.tx, session)]
    reading = read_against(parts, prompts, of_this_run, partial(rows.is_another_tenants, books.tx))
    stored = {part.id: books.put(part) for part in reading.changed}
    of_the_run = {name: each for each in stored.values() for name in each.part.names if name in ids}

    # The log stands in for the blank parts. This run's own stays unless the log had a new prompt, which may be late.
    for blank in [part for part in parts if part.is_blank]:
        is_answered = reading.is_whole and blank.run_id != of_this_run.run_id
        if reading.unseen or is_answered:
            books.remove(blank.id)
        if reading.unseen and blank.id in ids:
            of_the_run[blank.id] = stored[reading.unseen[-1].id]

    _charge_background_work(books, session, reading, of_this_run)
    return of_the_run


def with_their_logs(parts: Sequence[Part], prompts: Sequence[Counterpart], of_this_run: Part) -> list[Part]:
    """Those of a run's parts that the log has, each with its counterpart, for when the books cannot be reached."""
    by_id = {part.id: part for part in parts if part.session == of_this_run.session}
    completed = []
    for logged in read_against([*by_id.values()], prompts, of_this_run).changed:
        for id in by_id.keys() & logged.names:
            part = by_id[id].named(*logged.names)
            completed.append(part.having(logged=logged.logged, follows_other_spend=logged.follows_other_spend))
    return completed


def _charge_background_work(books: Books, session: str, reading: Reading, of_this_run: Part) -> None:
    """A log and a stream credit background work to different prompts, and a stream may end before the work does.

    So it is not paired. One record holds all that the session's log has beyond the session's other records.
    """
    with_background = [prompt.with_background for prompt in reading.charged if prompt.with_background]
    if not with_background:
        return
    name = f"{MADE_UP}{session}:background"
    stored = rows.in_session(books.tx, session)
    logged = _sum_by_model(prompt.with_background or prompt.record for prompt in reading.charged)
    charged = _sum_by_model(each.record for each in stored if each.record and each.part.id != name)
    rest = _excess_by_model(logged, charged)

    earlier = next((each for each in stored if each.part.id == name), None)
    if earlier and earlier.record and tokens_by_model(earlier.record) == rest:
        return
    if earlier:
        books.remove(name)
    if not rest:
        return
    prompt = with_background[-1]
    record = InvocationUsage(
        harness=prompt.harness,
        session_id=prompt.session_id,
        unprompted=True,
        started_at=prompt.started_at,
        tokens=sum_tokens(rest.values()),
        tokens_caveat=Caveat.APPROXIMATE,  # a later stream may show some of it too
        models=tuple(ModelUsage(model=model, tokens=tokens) for model, tokens in rest.items()),
    )
    run = its_run(prompt, [each.part for each in stored], of_this_run)
    books.put(Part(names=(name,), session=session, logged=record, tags=run.tags, is_resumed=True, began=run.began))


def _sum_by_model(records: Iterable[InvocationUsage]) -> dict[str, TokenUsage]:
    return sum_by_model((row for record in records for row in tokens_by_model(record).items()), sum_tokens)


def _excess_by_model(logged: dict[str, TokenUsage], charged: dict[str, TokenUsage]) -> dict[str, TokenUsage]:
    if covers(sum_tokens(charged.values()), sum_tokens(logged.values())):
        return {}
    as_logged = sum_by_model([(row_for(model, logged), tokens) for model, tokens in charged.items()], sum_tokens)
    rest = {model: _beyond(tokens, as_logged.get(model, NO_TOKENS)) for model, tokens in logged.items()}
    return {model: tokens for model, tokens in rest.items() if tokens.total}


def _beyond(logged: TokenUsage, charged: TokenUsage) -> TokenUsage:
    """A step keeps the durations of the cache's writes, on which their price depends."""
    step = token_steps({"": charged}, {"": logged})
    return step[""] if step else excess(logged, charged)
