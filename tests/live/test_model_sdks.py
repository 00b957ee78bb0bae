"""The model vendors' own usage objects give what their JSON gives."""

import os

import agents
import anthropic.types.beta
import botocore.session
import custom_runtime
import openai.types.responses
import pydantic_ai
import pytest
from botocore.validate import validate_parameters
from google.genai.types import GenerateContentResponseUsageMetadata
from langchain_anthropic import ChatAnthropic
from usage_objects import CASES

from turnmeter import InvocationUsage, SessionAccount, normalize

from .rig import counts


def sdk_object(name, raw):
    if name == "anthropic":
        return (anthropic.types.beta.BetaUsage if "iterations" in raw else anthropic.types.Usage).construct(**raw)
    if name == "openai":
        chat = "prompt_tokens" in raw
        return (openai.types.CompletionUsage if chat else openai.types.responses.ResponseUsage).construct(**raw)
    if name == "gemini":
        return GenerateContentResponseUsageMetadata.model_validate(raw)
    validate_parameters(
        raw, botocore.session.get_session().get_service_model("bedrock-runtime").shape_for("TokenUsage")
    )
    return raw  # boto3 returns dicts


@pytest.mark.parametrize("case", CASES)
def test_usage_objects(case):
    name, raw, expected = CASES[case]
    assert normalize(name, sdk_object(name, raw)) == expected


def test_the_custom_runtime_example(rig):
    rig.process()
    client, account = openai.OpenAI(base_url=f"{rig.api.url}/v1", api_key="dummy"), SessionAccount("my-agent")
    rig.assert_exact(custom_runtime.invoke(client, account, "some-model", rig.prompt("tools")))
    failed = custom_runtime.invoke(client, account, "some-model", rig.prompt("fails"))
    rig.assert_exact(failed, "failed")  # The request that was refused billed nothing.


def test_the_custom_runtime_example_ends_a_prompt_whose_tool_raises(rig, monkeypatch):
    rig.process()
    client, account = openai.OpenAI(base_url=f"{rig.api.url}/v1", api_key="dummy"), SessionAccount("my-agent")
    monkeypatch.setattr(custom_runtime, "count_words", lambda text: 1 / 0)
    failed = custom_runtime.invoke(client, account, "some-model", rig.prompt("tools"))
    rig.assert_exact(failed, "failed")
    rig.assert_exact(custom_runtime.invoke(client, account, "some-model", rig.prompt("plain")))


def with_langchain(prompt):
    chunks = ChatAnthropic(model="claude-sonnet-4-6").stream(prompt)
    return normalize("langchain", sum(chunks, next(chunks)).usage_metadata)


def with_pydantic_ai(prompt):
    usage = pydantic_ai.Agent("anthropic:claude-sonnet-4-6").run_stream_sync(prompt)
    usage.get_output()
    return normalize("pydantic-ai", usage.usage)


def with_the_agents_sdk(prompt):
    @agents.function_tool
    def count_words(text: str) -> int:
        return len(text.split())

    agents.set_tracing_disabled(True)
    result = agents.Runner.run_sync(agents.Agent("counter", model="some-model", tools=[count_words]), prompt)
    return normalize("openai", result.context_wrapper.usage)


@pytest.mark.parametrize(
    ("run", "script"), [(with_langchain, "plain"), (with_pydantic_ai, "plain"), (with_the_agents_sdk, "tools")]
)
def test_a_frameworks_usage_is_the_bill(rig, run, script):
    os.environ.update(ANTHROPIC_BASE_URL=rig.api.url, ANTHROPIC_API_KEY="dummy")
    os.environ.update(OPENAI_BASE_URL=f"{rig.api.url}/v1", OPENAI_API_KEY="dummy")
    rig.process()
    assert counts(InvocationUsage(harness="", tokens=run(rig.prompt(script)))) == rig.billed()
