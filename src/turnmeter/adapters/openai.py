"""OpenAI's Responses and Chat Completions APIs, and those compatible with them. Input includes the cache."""

from .._reader import Adapter
from .._shapes import Fields, convention, counts_in, details, fields
from .._usage import TokenUsage

__all__: list[str] = []

_responses_fields = convention("input_tokens_details")
_chat_fields = convention("prompt_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def _reported(*places: tuple[Fields, str]) -> int | None:
    """A count that has several names. A gateway may leave OpenAI's at 0 while it fills in the vendor's own."""
    return max((n for raw, name in places if (n := counts_in(raw, (name,))[0]) is not None), default=None)


def normalize(usage: object) -> TokenUsage:
    if "prompt_tokens" in fields(usage):
        raw, input_name, output_name = _chat_fields(usage), "prompt_tokens", "completion_tokens"
    else:
        raw, input_name, output_name = _responses_fields(usage), "input_tokens", "output_tokens"
    input, output, total = counts_in(raw, (input_name, output_name, "total_tokens"), 2)
    cache = details(raw, f"{input_name}_details")
    reasoning = _reported((details(raw, f"{output_name}_details"), "reasoning_tokens"), (raw, "reasoning_tokens"))
    if reasoning and total == input + output + reasoning:
        output += reasoning  # xAI and some gateways count it apart, which only the total shows
    return TokenUsage.from_inclusive(
        input=input,
        output=output,
        # DeepSeek has a name of its own, and LiteLLM uses Anthropic's.
        cache_read=_reported(
            (cache, "cached_tokens"), (raw, "prompt_cache_hit_tokens"), (raw, "cache_read_input_tokens")
        ),
        cache_write=_reported((cache, "cache_write_tokens"), (raw, "cache_creation_input_tokens")),
        reasoning=reasoning,
    )


ADAPTER = Adapter("openai", normalize)
