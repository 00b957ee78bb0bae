"""The checks of a `result` that has been counted. Each puts a caveat on the figures that it cannot bear out."""

from turnmeter import Caveat, SessionAccount, TokenUsage
from turnmeter.kit import Fields, covers, fields, has_tokens, has_unknown_count, sum_tokens

from ._counting import SINCE
from ._turn import Beside, ClaudeTurn
from .usage import has_guessed_price, is_same_model, normalize


def check_against_main_loop(account: SessionAccount, turn: ClaudeTurn, main: TokenUsage, *, unprompted: bool) -> None:
    """Less than the main loop's `usage` is `partial`. More is `shared` if an earlier prompt's task was at work."""
    counted = sum_tokens(account.counted_by_model.values())
    if not covers(counted, main):  # A request ended in an SSE error, or another result holds it.
        account.note(Caveat.PARTIAL)
    may_hold_earlier_work = turn.beside is Beside.EARLIER_WORK and not unprompted
    if may_hold_earlier_work and not covers(main, counted):
        account.note(Caveat.SHARED)
    # A gateway may send no counts, or send them only in `message_delta`, from where they reach `usage`.
    inputs = turn.main_inputs.values()
    if 0 in inputs and main.total_input <= sum(inputs):
        account.note(Caveat.PARTIAL)


def check_names(account: SessionAccount, message: Fields) -> None:
    rows = message.get(SINCE, message.get("modelUsage"))
    if has_unknown_count(normalize, message.get("usage")) or has_unknown_count(normalize, rows):
        account.note(Caveat.APPROXIMATE, "tokens")


def check_prices(account: SessionAccount, turn: ClaudeTurn, message: Fields) -> None:
    rows = fields(message.get("modelUsage"))
    if not rows:
        return
    for model in _models_that_may_have_spent(account, rows):
        if has_guessed_price(model, rows[model]):
            account.note(Caveat.APPROXIMATE, "cost")
    # Prices follow the model that was asked for, though a gateway may have answered with another.
    for answered in turn.main_models:
        if not any(is_same_model(answered, priced) for priced in rows):
            account.note(Caveat.APPROXIMATE, "cost")


def _models_that_may_have_spent(account: SessionAccount, rows: Fields) -> list[str]:
    """The rows are running totals, so they also list models that only earlier invocations used."""
    if account.first_step and not account.first_step.is_own_figure:  # The ledger may find any row in the step.
        return [*rows]
    steps = account.counted_by_model
    is_split_by_row = bool(steps) and steps.keys() <= rows.keys()
    if not is_split_by_row:
        return [*rows]
    return [model for model, step in steps.items() if has_tokens(step)]


def check_product(account: SessionAccount, message: Fields, *, is_resetting: bool) -> None:
    """Other products imitate this stream with other conventions. Claude Code prices every token above $0."""
    if message.get("total_cost_usd") or is_resetting:
        return
    if any(map(has_tokens, account.counted_by_model.values())):
        account.note(Caveat.APPROXIMATE)
