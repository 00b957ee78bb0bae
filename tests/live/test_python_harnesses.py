"""Python SDKs that are large, or need an environment each. A test is skipped unless its SDK is installed."""

import json
import os

import pytest

from turnmeter import Meter

from .rig import lines_of

pytestmark = pytest.mark.sdks
MODEL = "claude-sonnet-4-6"


@pytest.fixture(autouse=True)
def offline(rig):
    rig.process()
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", HERMES_DISABLE_LAZY_INSTALLS="1")


def test_openhands(rig):
    sdk = pytest.importorskip("openhands.sdk")
    llm = sdk.LLM(model=f"anthropic/{MODEL}", api_key="dummy", base_url=rig.api.url, usage_id="agent")
    prompts = [rig.prompt("tools"), rig.prompt("plain")]
    records = [*lines_of("docs/harnesses/openhands.md").ask(sdk.Agent(llm=llm, tools=[]), prompts)]
    assert len({record.key for record in records} - {None}) == 2
    for number, record in enumerate(records):
        rig.assert_exact(record, prompt=number)


def test_mini_swe_agent(rig):
    pytest.importorskip("minisweagent")
    import litellm.cost_calculator  # noqa: F401 - mini-swe-agent 2.4.6 expects LiteLLM to have loaded it
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.environments.local import LocalEnvironment
    from minisweagent.models.litellm_model import LitellmModel

    model = LitellmModel(model_name=f"anthropic/{MODEL}", model_kwargs={"api_key": "dummy", "api_base": rig.api.url})
    agent = DefaultAgent(model, LocalEnvironment(), system_template="Be brief.", instance_template="{{task}}")
    for _ in range(2):
        record = lines_of("docs/harnesses/mini-swe-agent.md").ask(agent, rig.prompt("submits"))
        rig.assert_exact(record)
        assert Meter("mini-swe-agent").feed(agent.serialize()) == record


def test_hermes(rig):
    home = rig.scratch / ".hermes"
    home.mkdir()
    model = {"default": MODEL, "provider": "anthropic", "base_url": rig.api.url, "context_length": 200_000}
    (home / "config.yaml").write_text(json.dumps({"model": model, "security": {"tirith_enabled": False}}))
    os.environ.update(HERMES_HOME=str(home), ANTHROPIC_API_KEY="dummy")
    agent = pytest.importorskip("run_agent").AIAgent(
        base_url=rig.api.url,
        api_key="dummy",
        provider="anthropic",
        model=MODEL,
        enabled_toolsets=["todo"],
        quiet_mode=True,
        skip_context_files=True,
        skip_memory=True,
    )
    prompts = [rig.prompt("tools"), rig.prompt("plain")]
    records = [*lines_of("docs/harnesses/hermes.md").ask(agent, prompts)]
    assert len(records) == 2
    for number, record in enumerate(records):
        rig.assert_exact(record, prompt=number)
