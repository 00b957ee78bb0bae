"""The model vendors' own usage objects give what their JSON gives."""

import anthropic.types.beta
import botocore.session
import custom_runtime
import openai.types.responses
import pytest
from botocore.validate import validate_parameters
from google.genai.types import GenerateContentResponseUsageMetadata
from test_providers import CASES

from turnmeter import SessionAccount, normalize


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
    assert (failed.outcome, failed.tokens_caveat, failed.tokens.output) == ("failed", "partial", rig.billed()["output"])
