"""The ways to count a `result`. Its session chooses one, by the keys that the result has."""

from collections.abc import Sequence

from turnmeter import Caveat, SessionAccount, TokenUsage
from turnmeter.kit import Baseline, Fields, as_cost, has_tokens

from ._turn import Beside, ClaudeTurn
from .usage import NOTHING, by_model, lacks_durations

SINCE = "model_usage_since_last_result"


def count_own_figures(account: SessionAccount, message: Fields, main: TokenUsage | None) -> None:
    """The `SINCE` key is right across resumes and resets. Older versions, `json` output and the Python SDK lack it."""
    tokens, costs = by_model(message[SINCE])
    if message.get("modelUsage") == message[SINCE]:
        token_totals, cost_totals = tokens, costs
    else:
        token_totals, cost_totals = by_model(message.get("modelUsage"))
    if tokens and costs and any(map(lacks_durations, tokens.values())):
        # 2.1.310 leaves the cache's durations out. As a step from zero, the rows get those of their witnesses.
        SessionAccount.start(account, resumed=False)  # Only the totals restart, and not the session's `Origin`.
        account.observe_tokens(tokens, seen=main)
        account.observe_cost(sum(costs.values()), by_model=costs)
    else:
        _add_rows(account, tokens, costs)
    account.rebase_tokens(token_totals)
    account.rebase_cost(message.get("total_cost_usd"), by_model=cost_totals)


def _add_rows(account: SessionAccount, tokens: dict[str, TokenUsage] | None, costs: dict[str, float] | None) -> None:
    if tokens == {}:
        account.add_sum(NOTHING, cost=0.0)
    if tokens is None:
        account.note(Caveat.INVALID, "tokens")
        tokens = {}
    if costs is None:
        account.note(Caveat.INVALID, "cost")
        costs = {}
    for model in tokens or costs:
        account.add_sum(tokens.get(model), model=model, cost=costs.get(model))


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
    """The figures are the step in the running totals, and the main loop's `usage` is its witness."""
    totals, costs = by_model(message["modelUsage"])
    if totals is None:
        account.note(Caveat.INVALID, "tokens")
    account.observe_tokens(totals, seen=main, seen_all=saw_everything, fallbacks=fallbacks)
    account.observe_cost(message.get("total_cost_usd"), by_model=costs)
    total_cost = as_cost(message.get("total_cost_usd"))
    if not costs or total_cost is None:
        return
    if abs(sum(costs.values()) - total_cost) > 1e-6:  # 2.1.178 holds a result back, and updates only its rows.
        account.note(Caveat.APPROXIMATE, "cost")


def count_main_loop(account: SessionAccount, turn: ClaudeTurn, message: Fields, main: TokenUsage | None) -> None:
    """SDK 0.1.50 drops `modelUsage`, which leaves the main loop's tokens and the running cost."""
    if main:
        account.rebase_tokens(None)
        account.add_sum(main)
    elif message.get("usage") is not None:
        account.note(Caveat.INVALID, "tokens")
    lacks_main_loop = turn.latest is not None and main is None
    if lacks_main_loop or turn.beside is not Beside.NOTHING:
        account.note(Caveat.PARTIAL, "tokens")
    if turn.beside is Beside.EARLIER_WORK:
        account.miss("cost")
    account.observe_cost(message.get("total_cost_usd"))


def lacks_rows(result: Fields, main: TokenUsage | None) -> bool:
    """Whether `modelUsage` is missing, or empty though the main loop spent something."""
    rows = result.get("modelUsage")
    if rows is None:
        return True
    return rows == {} and has_tokens(main)


def is_an_old_local_command(result: Fields) -> bool:
    """Up to 2.0.77 a local command has an empty `modelUsage`, though nothing was reset and the cost goes on."""
    return result["modelUsage"] == {} and bool(as_cost(result.get("total_cost_usd")))
