"""OpenAI's Responses and Chat Completions APIs, those compatible with them, and the Agents SDK's sum of requests.

Input includes the cache. Vendors have their own names for the cache, and differ on where they count reasoning.
"""

from turnmeter import Adapter, TokenUsage, UsageError
from turnmeter.kit import Fields, convention, details, fields, inclusive_tokens, knows, read_counts

__all__: list[str] = []

_responses_fields = convention("input_tokens_details")
_chat_fields = convention("prompt_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")

# At the top level: DeepSeek's, LiteLLM's, Moonshot's and Mistral's.
_READS = ("prompt_cache_hit_tokens", "cache_read_input_tokens", "cached_tokens", "num_cached_tokens")
# In the input's details: OpenAI's, Alibaba's, and that of LiteLLM and Copilot.
_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens")
_DURATIONS = ("ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")
_TOTALS = ("prompt_tokens", "completion_tokens", "input_tokens", "output_tokens", "total_tokens")
# These only divide the input or the output in another way.
_PARTS = (
    *("text_tokens", "audio_tokens", "image_tokens", "video_tokens", "tool_use_tokens"),
    *("accepted_prediction_tokens", "rejected_prediction_tokens", "prompt_cache_miss_tokens"),
)


@knows(*_TOTALS, *_READS, *_WRITES, *_DURATIONS, *_PARTS, "reasoning_tokens")
def normalize(usage: object) -> TokenUsage | None:
    if "prompt_tokens" in fields(usage):
        return _read(_chat_fields(usage), "prompt_tokens", "completion_tokens")
    return _read(_responses_fields(usage), "input_tokens", "output_tokens")


def _read(raw: Fields, input_name: str, output_name: str) -> TokenUsage | None:
    input, output, total, requests = read_counts(raw, (input_name, output_name, "total_tokens", "requests"), 2)
    if requests and input + output == 0:  # how the Agents SDK shows requests that reported no usage
        return None
    of_input, of_output = details(raw, f"{input_name}_details"), details(raw, f"{output_name}_details")
    read = _one_count((of_input, ("cached_tokens",)), (raw, _READS))
    write = _one_count((of_input, _WRITES), (raw, ("cache_creation_input_tokens",)))
    reasoning = _one_count((of_output, ("reasoning_tokens",)), (raw, ("reasoning_tokens",)))
    if read and read == write and read + write > input:  # OpenRouter's Gemini, as it creates a cache
        raise UsageError(f"cached_tokens and cache_write_tokens are both {read}: ambiguous whether read or written")

    beyond_the_parts = total - input - output if total else 0
    (search_prompt,) = read_counts(of_input, ("tool_use_tokens",))
    if search_prompt and search_prompt <= beyond_the_parts:  # LiteLLM leaves that of a Gemini search out of the input
        input += search_prompt
        beyond_the_parts -= search_prompt
    if beyond_the_parts > 0 and not reasoning and not _is_the_cache(beyond_the_parts, read, write):
        reasoning = beyond_the_parts  # Gemini's endpoint shows thinking only in the total
    if beyond_the_parts not in (0, reasoning):
        raise UsageError(f"total_tokens={total} is not the sum of {input_name}, {output_name} and reasoning_tokens")
    if reasoning and _is_counted_apart(reasoning, output, beyond_the_parts):
        output += reasoning
    durations = read_counts(details(of_input, "cache_creation_token_details"), _DURATIONS)
    return inclusive_tokens(input, output, read, write, reasoning, *durations)


def _is_the_cache(count: int, read: int | None, write: int | None) -> bool:
    both = sum(filter(None, (read, write)))
    return count in (read, write, both)


def _is_counted_apart(reasoning: int, output: int, beyond_the_parts: int) -> bool:
    """xAI and Perplexity leave reasoning out of the output."""
    return beyond_the_parts != 0 or reasoning > output


def _one_count(*places: tuple[Fields, tuple[str, ...]]) -> int | None:
    """A count that has several names. A gateway may leave OpenAI's at 0 while it fills in the vendor's own."""
    reported = [
        (name, count)
        for raw, names in places
        for name, count in zip(names, read_counts(raw, names), strict=True)
        if count is not None
    ]
    if len({count for _, count in reported if count}) > 1:
        raise UsageError(" and ".join(f"{name}={count}" for name, count in reported) + " disagree")
    return max((count for _, count in reported), default=None)


ADAPTER = Adapter("openai", normalize)
