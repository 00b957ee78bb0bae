"""The checks of a `result` that has been counted. Each puts a caveat on the figures that it cannot bear out."""

from turnmeter import Caveat, SessionAccount, TokenUsage
from turnmeter.kit import Fields, covers, fields, has_unknown_count

from ._counting import SINCE
from ._turn import Beside, ClaudeTurn
from .usage import has_guessed_price, is_same_model, normalize


def check_against_main_loop(
    account: SessionAccount, turn: ClaudeTurn, counted: TokenUsage, main: TokenUsage, unprompted: bool
) -> None:
    if not covers(counted, main):  # a request ended in an SSE error, or another result holds it
        account.note(Caveat.PARTIAL)
    if turn.beside is Beside.EARLIER_WORK and not unprompted and not covers(main, counted):
        account.note(Caveat.SHARED)
    # A gateway may send no counts, or send them only in `message_delta`, from where they reach `usage`.
    if 0 in turn.main_inputs.values() and main.total_input <= sum(turn.main_inputs.values()):
        account.note(Caveat.PARTIAL)


def check_names(account: SessionAccount, message: Fields) -> None:
    rows = message.get(SINCE, message.get("modelUsage"))
    if has_unknown_count(normalize, message.get("usage")) or has_unknown_count(normalize, rows):
        account.note(Caveat.APPROXIMATE, "tokens")


def check_prices(account: SessionAccount, turn: ClaudeTurn, message: Fields) -> None:
    rows = fields(message.get("modelUsage"))
    steps = account.counted_by_model
    is_split = bool(steps) and steps.keys() <= rows.keys()
    if account.first_step and not account.first_step.is_own_figure:  # any row may turn out to be in the step
        is_split = False
    for model, row in rows.items():
        may_have_spent = not is_split or (model in steps and steps[model].total > 0)
        if may_have_spent and has_guessed_price(model, row):
            account.note(Caveat.APPROXIMATE, "cost")
    # Prices follow the model that was asked for, though a gateway may have answered with another.
    for answered in turn.main_models if rows else ():
        if not any(is_same_model(answered, priced) for priced in rows):
            account.note(Caveat.APPROXIMATE, "cost")


def check_product(account: SessionAccount, message: Fields, *, is_resetting: bool) -> None:
    """Other products imitate this stream with other conventions. Claude Code prices every token above $0."""
    is_unpriced = not message.get("total_cost_usd") and not is_resetting
    if is_unpriced and any(part.total for part in account.counted_by_model.values()):
        account.note(Caveat.APPROXIMATE)
