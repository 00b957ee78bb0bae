"""Native usage objects. The right answers follow from each vendor's documented convention."""

from helpers import tokens

DURATIONS = {"ephemeral_5m_input_tokens": 100, "ephemeral_1h_input_tokens": 200}


def chat(prompt, completion, **more):
    return {"prompt_tokens": prompt, "completion_tokens": completion, **more}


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
    "moonshot": ("openai", chat(5000, 40, cached_tokens=4608), tokens(392, 40, 4608)),
    "mistral": ("openai", chat(5000, 40, num_cached_tokens=4608), tokens(392, 40, 4608)),
    "alibaba": (
        "openai",
        chat(2500, 20, prompt_tokens_details={"cache_creation_input_tokens": 2400}),
        tokens(100, 20, 0, 2400),
    ),
    "litellm, durations": (
        "openai",
        chat(1000, 50, prompt_tokens_details={"cache_creation_tokens": 300, "cache_creation_token_details": DURATIONS}),
        tokens(700, 50, 0, 300, write_ephemeral_5m=100, write_ephemeral_1h=200),
    ),
    "gemini's endpoint": ("openai", chat(50, 12, total_tokens=862), tokens(50, 812, reasoning=800)),
    "perplexity": (
        "openai",
        chat(60, 2000, total_tokens=2060, reasoning_tokens=41_000),
        tokens(60, 43_000, reasoning=41_000),
    ),
    "anthropic, fallback": (
        "anthropic",
        {
            "input_tokens": 400,
            "output_tokens": 200,
            "iterations": [
                {"type": "message", "input_tokens": 5000, "output_tokens": 900},
                {"type": "fallback_message", "input_tokens": 400, "output_tokens": 200},
            ],
        },
        tokens(5400, 1100),
    ),
    "gemini, thoughts among the candidates": (
        "gemini",
        {"promptTokenCount": 100, "candidatesTokenCount": 500, "thoughtsTokenCount": 450, "totalTokenCount": 600},
        tokens(100, 500, reasoning=450),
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
    "opencode": (
        "opencode",
        {"total": 24, "input": 1, "output": 9, "reasoning": 2, "cache": {"read": 7, "write": 5}},
        tokens(1, 11, 7, 5, 2),
    ),
    "copilot": (
        "copilot",
        {"inputTokens": 90, "outputTokens": 9, "cacheReadTokens": 50, "cacheWriteTokens": 30, "reasoningTokens": 2},
        tokens(10, 9, 50, 30, 2),
    ),
    "pi": (
        "pi",
        {"input": 1, "output": 9, "cacheRead": 7, "cacheWrite": 5, "cacheWrite1h": 3, "totalTokens": 22},
        tokens(1, 9, 7, 5, write_ephemeral_1h=3),
    ),
    "gemini-cli json": (
        "gemini-cli",
        {"prompt": 90, "cached": 50, "candidates": 9, "thoughts": 2, "tool": 4, "total": 105},
        tokens(44, 11, 50, 0, 2),
    ),
    "gemini-cli stream": (
        "gemini-cli",
        {"input_tokens": 90, "cached": 50, "output_tokens": 9, "total_tokens": 101},
        tokens(40, 11, 50, 0, 2),
    ),
    "qwen": (
        "qwen",
        {"input_tokens": 90, "cache_read_input_tokens": 50, "output_tokens": 9, "total_tokens": 99},
        tokens(40, 9, 50, 0),
    ),
    "openhands": (
        "openhands",
        {"prompt_tokens": 90, "completion_tokens": 9, "cache_read_tokens": 50, "cache_write_tokens": 30},
        tokens(10, 9, 50, 30),
    ),
    "cline": (
        "cline",
        {"inputTokens": 90, "outputTokens": 9, "cacheReadTokens": 50, "cacheWriteTokens": 30},
        tokens(10, 9, 50, 30),
    ),
    "hermes": (
        "hermes",
        {"input_tokens": 1, "output_tokens": 9, "cache_read_tokens": 7, "cache_write_tokens": 5, "reasoning_tokens": 2},
        tokens(1, 9, 7, 5, 2),
    ),
    "droid": (
        "droid",
        {"inputTokens": 1, "outputTokens": 9, "cacheReadTokens": 7, "cacheCreationTokens": 5, "thinkingTokens": 0},
        tokens(1, 9, 7, 5),
    ),
}
FRAMEWORK_CASES = {
    "langchain": (
        "langchain",
        {"input_tokens": 1000, "output_tokens": 50, "total_tokens": 1050}
        | {"input_token_details": {"cache_read": 600, "cache_creation": 0, **DURATIONS}},
        tokens(100, 50, 600, 300, write_ephemeral_5m=100, write_ephemeral_1h=200),
    ),
    "langchain, a tier": (
        "langchain",
        {"input_tokens": 1000, "output_tokens": 50, "input_token_details": {"flex_cache_read": 600}}
        | {"output_token_details": {"flex_reasoning": 20}},
        tokens(400, 50, 600, 0, 20),
    ),
    "litellm after a gemini search": (
        "openai",
        {"prompt_tokens": 300, "completion_tokens": 100, "total_tokens": 2400}
        | {"prompt_tokens_details": {"tool_use_tokens": 2000}},
        tokens(2300, 100),
    ),
    "litellm with a tool's prompt in the input": (
        "openai",
        {"prompt_tokens": 2300, "completion_tokens": 100, "total_tokens": 2400}
        | {"prompt_tokens_details": {"tool_use_tokens": 2000}},
        tokens(2300, 100),
    ),
    "pydantic-ai with an advisor": (
        "pydantic-ai",
        {"input_tokens": 1200, "output_tokens": 110}
        | {"details": {"advisor_input_tokens": 400, "advisor_output_tokens": 20, "advisor_cache_read_input_tokens": 7}},
        tokens(1600, 130, 7),
    ),
    "pydantic-ai": (
        "pydantic-ai",
        {"input_tokens": 1000, "cache_read_tokens": 600, "cache_write_tokens": 300, "output_tokens": 50}
        | {"details": {"reasoning_tokens": 20}},
        tokens(100, 50, 600, 300, 20),
    ),
}
