"""The token counts of a response, and those of the saved totals."""

from turnmeter import Caveat, TokenUsage
from turnmeter.kit import Fields, fields, inclusive_tokens, knows, read_counts

from .._prompts import LoggedPrompt

NAMES = tuple(f"{name}_token_count" for name in ("input", "output", "cached_content", "thoughts", "total"))
# The saved totals have these names for the same counts.
SAVED_NAMES = ("inputTokens", "outputTokens", "cachedTokens", "thoughtsTokens", "totalTokens")


@knows(*NAMES, *SAVED_NAMES, "tool_token_count")  # `tool_token_count` is in the total too.
def normalize(response: object) -> TokenUsage:
    """Google's APIs count thoughts apart from the output, and the others inside it."""
    input, output, cached, thoughts, total = read_counts(fields(response), NAMES, 2)
    is_googles = fields(response).get("auth_type") in ("gemini", "vertex-ai")
    if thoughts:
        are_apart = is_googles or total == input + output + thoughts
        if are_apart:
            output += thoughts
    return inclusive_tokens(input, output, cached, None, thoughts)


def checked_tokens(prompt: LoggedPrompt, counts: Fields) -> TokenUsage | None:
    tokens = prompt.read_tokens(normalize, counts)
    total = counts.get("total_token_count")
    if tokens is None or not total:
        return tokens
    if isinstance(total, int) and total > tokens.total:  # A tool's prompt is only in the total.
        prompt.note(Caveat.PARTIAL, "tokens")
    elif total != tokens.total:
        prompt.note(Caveat.APPROXIMATE, "tokens")
    return tokens


def integers(holder: Fields, names: tuple[str, ...]) -> dict[str, int]:
    """The counts under these names, by the names that a response has for them."""
    pairs = zip(NAMES, map(holder.get, names), strict=True)
    return {name: count for name, count in pairs if type(count) is int}
