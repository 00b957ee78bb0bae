"""The ways to count a `result`. Its session chooses one, by the keys that the result has."""

from collections.abc import Sequence

from turnmeter import Caveat, SessionAccount, TokenUsage
from turnmeter.kit import Baseline, Fields, as_cost

from ._turn import Beside, ClaudeTurn
from .usage import NOTHING, by_model, lacks_durations

SINCE = "model_usage_since_last_result"


def count_own_figures(account: SessionAccount, message: Fields, main: TokenUsage | None) -> None:
    """This key is right across resumes and resets. Older versions, `json` output and the Python SDK lack it."""
    rows, totals = message[SINCE], message.get("modelUsage")
    tokens, costs = by_model(rows)
    token_totals, cost_totals = (tokens, costs) if totals == rows else by_model(totals)
    if tokens and costs and any(map(lacks_durations, tokens.values())):
        # 2.1.310 leaves the cache's durations out. As a step from zero, the rows get those of their witnesses.
        SessionAccount.start(account, resumed=False)
        account.observe_tokens(tokens, seen=main)
        account.observe_cost(sum(costs.values()), by_model=costs)
    else:
        _add_rows(account, tokens, costs)
    account.rebase_tokens(token_totals)
    account.rebase_cost(message.get("total_cost_usd"), by_model=cost_totals)


def _add_rows(account: SessionAccount, tokens: dict[str, TokenUsage] | None, costs: dict[str, float] | None) -> None:
    if tokens is None:
        account.note(Caveat.INVALID, "tokens")
    if costs is None:
        account.note(Caveat.INVALID, "cost")
    for model in tokens or costs or ():
        account.add_sum(tokens[model] if tokens else None, model=model, cost=costs[model] if costs else None)
    if tokens == {}:
        account.add_sum(NOTHING, cost=0.0)


def count_old_local_command(account: SessionAccount, message: Fields) -> None:
    """Whatever `/compact` spent is in the cost here, and in the tokens of the next result."""
    account.observe_cost(message["total_cost_usd"])
    account.note(Caveat.APPROXIMATE)
    account.miss("tokens")


def count_step(
    account: SessionAccount,
    message: Fields,
    main: TokenUsage | None,
    *,
    saw_everything: bool,
    fallbacks: Sequence[Baseline],
) -> None:
    totals, costs = by_model(message["modelUsage"])
    if totals is None:
        account.note(Caveat.INVALID, "tokens")
    account.observe_tokens(totals, seen=main, seen_all=saw_everything, fallbacks=fallbacks)
    account.observe_cost(message.get("total_cost_usd"), by_model=costs)
    total = as_cost(message.get("total_cost_usd"))
    if costs and total is not None and abs(sum(costs.values()) - total) > 1e-6:
        account.note(Caveat.APPROXIMATE, "cost")  # 2.1.178 holds a result back, and updates only its rows


def count_main_loop(account: SessionAccount, turn: ClaudeTurn, message: Fields, main: TokenUsage | None) -> None:
    """SDK 0.1.50 drops `modelUsage`, which leaves the main loop's tokens and the running cost."""
    if main:
        account.rebase_tokens(None)
        account.add_sum(main)
    elif message.get("usage") is not None:
        account.note(Caveat.INVALID, "tokens")
    if turn.beside or (turn.latest and not main):
        account.note(Caveat.PARTIAL, "tokens")
    if turn.beside is Beside.EARLIER_WORK:
        account.miss("cost")
    account.observe_cost(message.get("total_cost_usd"))


def lacks_rows(result: Fields, main: TokenUsage | None) -> bool:
    """Whether `modelUsage` is missing, or empty though the main loop spent something."""
    rows = result.get("modelUsage")
    has_spent = main is not None and main.total > 0
    return rows is None or (rows == {} and has_spent)


def is_an_old_local_command(result: Fields) -> bool:
    """Up to 2.0.77 its `modelUsage` is empty, though nothing was reset and the cost goes on."""
    return result["modelUsage"] == {} and bool(as_cost(result.get("total_cost_usd")))
