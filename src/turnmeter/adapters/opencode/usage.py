"""What OpenCode's events and its database have in common."""

from turnmeter import Caveat, Outcome, SessionAccount, TokenUsage, UsageError
from turnmeter.kit import Fields, convention, details, dig, disjoint_tokens, knows, read_counts

SUBAGENT_TOOLS = ("task", "subagent")

_usage_fields = convention("cache")


@knows()  # None of its names has "token" in it.
def normalize(usage: object) -> TokenUsage:
    """The `tokens` of a step. Its five counts are disjoint, so `output` leaves out `reasoning`."""
    raw = _usage_fields(usage)
    input, output, reasoning, total = read_counts(raw, ("input", "output", "reasoning", "total"), 3)
    read, write = read_counts(details(raw, "cache"), ("read", "write"), 2)
    # Up to 1.2.27, OpenAI's reasoning is inside `output`, and only the total shows that.
    is_reasoning_inside = total == input + output + read + write and reasoning <= output
    if not is_reasoning_inside:
        output += reasoning
    tokens = disjoint_tokens(input, output, read, write, reasoning)
    if total and total != tokens.total:
        raise UsageError(f"total={total} is not the sum of input, output, reasoning and cache")
    return tokens


def read_step(account: SessionAccount, step: Fields) -> TokenUsage | None:
    """A `step-finish` part's tokens. Where its `output` held the reasoning, its cost has charged that twice."""
    tokens = account.read_tokens(normalize, step.get("tokens"))
    if tokens and tokens.reasoning and tokens.output == dig(step, "tokens").get("output"):
        account.note(Caveat.APPROXIMATE, "cost")
    return tokens


def outcome_of(error: Fields) -> Outcome:
    if error.get("name") == "MessageAbortedError":
        return Outcome.CANCELLED
    return Outcome.FAILED
