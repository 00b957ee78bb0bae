"""What one of Pi's messages says of spend. Its stream and its log have the same messages."""

import re

from turnmeter import Outcome, TokenUsage, UsageError
from turnmeter.kit import Fields, as_time, convention, dig, disjoint_tokens, fields, items, knows, read_counts, text

OUTCOMES: dict[str | None, Outcome] = {"error": Outcome.FAILED, "aborted": Outcome.CANCELLED}

_NAMES = ("input", "output", "cacheRead", "cacheWrite", "reasoning", "cacheWrite1h", "totalTokens")
_usage_fields = convention()
# "429 ..." from Anthropic, "OpenAI API error (429): ..." from the Responses API, "SomeError: 429 ..." from Bedrock.
_HTTP_STATUS = re.compile(r"(?:[\w .-]{1,60}(?:\(|: ))?[45]\d\d\b(?! ?ms)")


@knows(*_NAMES, "contextTokens")
def normalize(usage: object) -> TokenUsage:
    input, output, read, write, reasoning, write_1h, total = read_counts(_usage_fields(usage), _NAMES, 4)
    # `cacheWrite1h` is also 0 where the provider gave no durations.
    tokens = disjoint_tokens(input, output, read, write, reasoning, None, write_1h or None)
    if total and total != tokens.total:
        raise UsageError(f"totalTokens={total} is not the sum of input, output, cacheRead and cacheWrite")
    return tokens


def cost_of(holder: Fields) -> object:
    return dig(holder, "usage", "cost").get("total")


def model_of(answer: Fields) -> str | None:
    """Behind a router, `model` is only what was asked for."""
    return text(answer.get("responseModel")) or text(answer.get("model"))


def ids_of(answer: Fields, session_id: str | None) -> tuple[str | None, str | None]:
    """An answer's id and time, since some providers' ids are short. A refusal has no id, nor has 0.52.12 any."""
    answer_id = text(answer.get("responseId")) or session_id
    time = as_time(answer.get("timestamp"))
    if time is None:
        return answer_id, None
    return answer_id, time.isoformat(timespec="milliseconds")


def was_refused(answer: Fields) -> bool:
    if "responseId" in answer or dig(answer, "usage").get("totalTokens"):
        return False
    said = text(answer.get("errorMessage")) or ""
    return _HTTP_STATUS.match(said) is not None


def hides_a_subagent(result: Fields) -> bool:
    """Extensions run subagents, and give their usage in a shape of their own or not at all."""
    runs = items(dig(result, "details").get("results"))
    return result.get("toolName") in ("subagent", "Agent") or any("usage" in fields(run) for run in runs)
