"""`normalize` for every adapter."""

from types import SimpleNamespace

import pytest
from helpers import tokens
from langchain_core.messages.ai import UsageMetadata, add_usage
from pydantic_ai.usage import RequestUsage, RunUsage
from usage_objects import CASES, FRAMEWORK_CASES, HARNESS_CASES, chat

from turnmeter import UsageError, normalize
from turnmeter.testing import check_adapter

ALL = CASES | HARNESS_CASES | FRAMEWORK_CASES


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
    "case",
    [
        "anthropic, null details",
        "openai responses",
        "litellm",
        "gemini",
        "bedrock",
        *[*HARNESS_CASES][1:5],
        "cline",
        "droid",
        "langchain",
        "pydantic-ai",
    ],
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
        ("anthropic", ALL["qwen"][1], "total_tokens=99 is not the sum"),
        ("qwen", ALL["anthropic, null details"][1], "cache_creation_input_tokens=None belongs"),
        ("qwen", {"input_tokens": 9, "output_tokens": 1, "cache_read_input_tokens": 5}, "total_tokens=None is not"),
        ("openai", chat(50, 12, total_tokens=60), "total_tokens=60 is not the sum of prompt_tokens"),
        ("openai", chat(50, 12, total_tokens=99, reasoning_tokens=5), "total_tokens=99 is not the sum"),
        ("openai", chat(50, 12, total_tokens=82, cached_tokens=20), "total_tokens=82 is not the sum"),
        ("openai", chat(50, 12, cached_tokens=20, num_cached_tokens=30), "cached_tokens=20 and num_cached_tokens=30"),
        (
            "openai",
            chat(2168, 1, prompt_tokens_details={"cached_tokens": 2161, "cache_write_tokens": 2161}),
            "both 2161: ambiguous",
        ),
        ("openai", chat(1.5, 1), "prompt_tokens must be an integer"),
        ("gemini", {"promptTokenCount": 5, "totalTokenCount": 9}, "totalTokenCount=9 is not the sum"),
        ("bedrock", {"inputTokens": 5, "outputTokens": 1, "totalTokens": 9}, "totalTokens=9 is not the sum"),
        ("langchain", {"input_tokens": 5, "output_tokens": 1, "total_tokens": 9}, "total_tokens=9 is not the sum"),
        ("opencode", {**ALL["opencode"][1], "total": 23}, "total=23 is not the sum"),
        ("pi", {**ALL["pi"][1], "totalTokens": 10}, "totalTokens=10 is not the sum"),
        ("gemini-cli", {**ALL["gemini-cli json"][1], "total": 99}, "total=99 is not the sum"),
        ("copilot", ALL["acp"][1], "belongs to the usage of another"),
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
        ("gemini", {"trafficType": "ON_DEMAND"}, None),
        ("anthropic", {"input_tokens": 1.0, "output_tokens": 2.0}, tokens(1, 2)),
        ("openai", {"requests": 1, "input_tokens": 0, "output_tokens": 0}, None),
        ("copilot", {"model": "m", "cacheReadTokens": 0}, None),
        (
            "langchain",
            {"input_tokens": 5, "output_tokens": 1, "total_tokens": 9, "output_token_details": {"reasoning": 3}},
            tokens(5, 4, reasoning=3),
        ),
        (
            "anthropic",
            {"input_tokens": 4, "output_tokens": 2}
            | {
                "iterations": [{"type": "message", "input_tokens": 9, "output_tokens": 0}, {"type": "fallback_message"}]
            },
            tokens(4, 2),
        ),
    ],
)
def test_edges(name, raw, expected):
    assert normalize(name, raw) == expected


def test_langchains_and_pydantic_ais_own_objects():
    one = UsageMetadata(input_tokens=10, output_tokens=2, total_tokens=12, input_token_details={"cache_read": 6})
    assert normalize("langchain", add_usage(one, one)) == tokens(8, 4, 12)
    request = RequestUsage(input_tokens=10, output_tokens=2, cache_read_tokens=6, cache_write_tokens=3)
    assert normalize("pydantic-ai", RunUsage() + request + request) == tokens(2, 4, 12, 6)
    assert normalize("pydantic-ai", RequestUsage(input_tokens=10)) == tokens(10, 0)
    assert normalize("pydantic-ai", RunUsage(requests=1)) is None
