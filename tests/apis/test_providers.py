"""`normalize` for every adapter. The right answers follow from each vendor's documented convention."""

from types import SimpleNamespace

import pytest
from helpers import tokens

from turnmeter import UsageError, normalize
from turnmeter.testing import check_adapter

CASES = {
    "anthropic, null details": (
        "anthropic",
        {"input_tokens": 12, "cache_read_input_tokens": 500, "cache_creation_input_tokens": None, "output_tokens": 40}
        | {"cache_creation": None, "output_tokens_details": None},
        tokens(12, 40, 500, 0),
    ),
    "anthropic, no cache": ("anthropic", {"input_tokens": 12, "output_tokens": 40}, tokens(12, 40)),
    "anthropic, subsets": (
        "anthropic",
        {"input_tokens": 1, "output_tokens": 40, "cache_creation_input_tokens": 90}
        | {"cache_creation": {"ephemeral_5m_input_tokens": 30, "ephemeral_1h_input_tokens": 60}}
        | {"output_tokens_details": {"thinking_tokens": 25}},
        tokens(1, 40, 0, 90, 25, write_ephemeral_5m=30, write_ephemeral_1h=60),
    ),
    "anthropic, iterations": (
        "anthropic",
        {
            "input_tokens": 400,
            "output_tokens": 30,
            "iterations": [
                {"type": "compaction", "input_tokens": 9000, "output_tokens": 250},
                {"type": "advisor_message", "input_tokens": 100, "output_tokens": 20},
                {"type": "message", "input_tokens": 400, "output_tokens": 30},
            ],
        },
        tokens(9500, 300),
    ),
    "openai responses": (
        "openai",
        {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300}}
        | {"output_tokens": 9, "output_tokens_details": {"reasoning_tokens": 4}, "total_tokens": 1009},
        tokens(100, 9, 600, 300, 4),
    ),
    "openai chat": (
        "openai",
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 600, "cache_write_tokens": 300}}
        | {"completion_tokens": 9, "completion_tokens_details": None},
        tokens(100, 9, 600, 300),
    ),
    "deepseek": (
        "openai",
        {
            "prompt_tokens": 1000,
            "prompt_cache_hit_tokens": 768,
            "prompt_cache_miss_tokens": 232,
            "completion_tokens": 9,
        },
        tokens(232, 9, 768, 0),
    ),
    "xai": (
        "openai",
        {"prompt_tokens": 500, "completion_tokens": 20, "total_tokens": 640}
        | {"completion_tokens_details": {"reasoning_tokens": 120}},
        tokens(500, 140, reasoning=120),
    ),
    "a gateway with top-level reasoning": (
        "openai",
        {"prompt_tokens": 500, "completion_tokens": 200, "reasoning_tokens": 120, "total_tokens": 820},
        tokens(500, 320, reasoning=120),
    ),
    "litellm": (
        "openai",
        {"prompt_tokens": 900, "cache_read_input_tokens": 700, "cache_creation_input_tokens": 150}
        | {"completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 0}},
        tokens(50, 5, 700, 150),
    ),
    "gemini": (
        "gemini",
        {"promptTokenCount": 300, "cachedContentTokenCount": 100, "candidatesTokenCount": 15, "thoughtsTokenCount": 85},
        tokens(200, 100, 100, 0, 85),
    ),
    "gemini, tool use": ("gemini", {"prompt_token_count": 300, "tool_use_prompt_token_count": 7}, tokens(307, 0)),
    "bedrock": (
        "bedrock",
        {"inputTokens": 45, "outputTokens": 12, "totalTokens": 2157, "cacheReadInputTokens": 2000}
        | {"cacheWriteInputTokens": 100}
        | {"cacheDetails": [{"ttl": "1h", "inputTokens": 70}, {"ttl": "5m", "inputTokens": 30}]},
        tokens(45, 12, 2000, 100, write_ephemeral_5m=30, write_ephemeral_1h=70),
    ),
}
HARNESS_CASES = {
    "claude": ("claude", {"input_tokens": 12, "output_tokens": 40}, tokens(12, 40, 0, 0)),
    "claude row": (
        "claude",
        {"inputTokens": 1, "outputTokens": 9, "cacheReadInputTokens": 3, "cacheCreationInputTokens": 4},
        tokens(1, 9, 3, 4),
    ),
    "codex exec": (
        "codex",
        {"input_tokens": 90, "cached_input_tokens": 50, "cache_write_input_tokens": 30, "output_tokens": 9}
        | {"reasoning_output_tokens": 2},
        tokens(10, 9, 50, 30, 2),
    ),
    "codex app": ("codex", {"inputTokens": 90, "cachedInputTokens": 50, "outputTokens": 9}, tokens(40, 9, 50, 0)),
    "acp": (
        "acp",
        {"inputTokens": 90, "cachedReadTokens": 50, "outputTokens": 9, "totalTokens": 149},
        tokens(90, 9, 50, 0),
    ),
}
ALL = CASES | HARNESS_CASES


@pytest.mark.parametrize("case", ALL)
def test_right_answers_and_refusal_of_junk(case):
    name, raw, expected = ALL[case]
    check_adapter(name, usages=[(raw, expected)])
    assert normalize(name, SimpleNamespace(**raw)) == expected
    assert normalize(name, None) is None


def test_a_stream_delta_replaces_the_fields_of_its_start():
    start = {"input_tokens": 7, "cache_read_input_tokens": 300, "cache_creation_input_tokens": 50, "output_tokens": 1}
    delta = {**start, "input_tokens": None, "output_tokens": 64}
    assert normalize("anthropic", delta, start=start) == tokens(7, 64, 300, 50)


def test_gemini_live_and_empty_metadata():
    assert normalize("gemini", {"promptTokenCount": 3, "responseTokenCount": 4}) == tokens(3, 4)
    assert normalize("gemini", {"prompt_token_count": None}) is None


@pytest.mark.parametrize(
    "case", ["anthropic, null details", "openai responses", "litellm", "gemini", "bedrock", *[*HARNESS_CASES][1:]]
)
@pytest.mark.parametrize("name", ["anthropic", "claude", "openai", "gemini", "bedrock", "codex", "acp"])
def test_another_convention_is_refused(case, name):
    owner, raw, expected = ALL[case]
    if name == owner or (owner, name) == ("anthropic", "claude"):
        assert normalize(name, raw) == expected
    else:
        with pytest.raises(UsageError, match=f"^{name}: "):
            normalize(name, raw)


@pytest.mark.parametrize(
    ("name", "raw", "words"),
    [
        ("anthropic", {"input_tokens": 9, "output_tokens": 1, "total_tokens": 10}, "total_tokens=10 belongs"),
        ("anthropic", {"input_tokens": "9", "output_tokens": 1}, "input_tokens must be an integer .* not '9'"),
        ("anthropic", {"input_tokens": 9, "output_tokens": 1, "cache_creation": 5}, "cache_creation .* not 5"),
        ("anthropic", {"input_tokens": 9}, "output_tokens is missing"),
        ("claude", {"input_tokens": 10**5000, "output_tokens": 1}, "input_tokens .* so large a number"),
        ("codex", {"inputTokens": 9, "cachedInputTokens": 10, "outputTokens": 1}, r"cached input \(10\) exceeds"),
        ("codex", {"inputTokens": 9, "reasoningOutputTokens": 2, "outputTokens": 1}, r"reasoning \(2\) exceeds"),
        ("claude", {"input_tokens": -1, "output_tokens": 1}, "input_tokens .* not -1"),
        (
            "anthropic",
            {"input_tokens": 1, "output_tokens": 1, "cache_creation": {"ephemeral_1h_input_tokens": 2}},
            "exceed",
        ),
        ("codex", {"total": {}, "last": {}}, "Meter"),
        ("acp", {"used": 5, "size": 9}, "input_tokens is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_adapter_the_field_and_the_value(name, raw, words):
    with pytest.raises(UsageError, match=f"^{name}: .*{words}"):
        normalize(name, raw)


@pytest.mark.parametrize(
    ("name", "raw", "expected"),
    [
        ("codex", {"inputTokens": 2**63 - 1, "outputTokens": 2**63 - 1}, tokens(2**63 - 1, 2**63 - 1)),
        (
            "anthropic",
            {"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 3, "total_tokens": 6},
            tokens(1, 2, 3),
        ),
        ("bedrock", {"inputTokens": 1, "outputTokens": 2}, tokens(1, 2)),
        ("gemini", {"candidatesTokenCount": 2}, tokens(0, 2)),
    ],
)
def test_edges(name, raw, expected):
    assert normalize(name, raw) == expected
