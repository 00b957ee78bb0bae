"""The tap under real SDKs and frameworks, none of which knows it. The API plays their recorded exchanges."""

import asyncio
import json
import os
import subprocess
import sys

import agents
import anthropic
import boto3
import openai
import pydantic_ai
import pytest
from exchanges import SCENARIOS, Player, assert_is_the_bill
from google import genai
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic

from turnmeter import tap
from turnmeter.budget import Budget

from .rig import lines_of

HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "claude-sonnet-4-6", "max_tokens": 1000, "messages": HI}
BEDROCK = "global.anthropic.claude-sonnet-4-6"


@pytest.fixture
def api(rig):
    player = Player()
    os.environ.update(ANTHROPIC_BASE_URL=player.url, ANTHROPIC_API_KEY="dummy")
    os.environ.update(OPENAI_BASE_URL=f"{player.url}/v1", OPENAI_API_KEY="dummy")
    os.environ.update(GOOGLE_GEMINI_BASE_URL=player.url, GOOGLE_API_KEY="dummy", NO_GCE_CHECK="true")
    os.environ.update(AWS_ENDPOINT_URL=player.url, AWS_DEFAULT_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy")
    agents.set_tracing_disabled(True)
    yield player
    player.close()


def look() -> str:
    """Look something up."""
    return "found"


def claude():
    anthropic.Anthropic().messages.create(**ASK)


def claude_stream():
    with anthropic.Anthropic().beta.messages.stream(**ASK) as stream:
        stream.get_final_message()


def claude_tool_runner():
    anthropic.Anthropic().beta.messages.tool_runner(**ASK, tools=[anthropic.beta_tool(look)]).until_done()


def chat():
    create = openai.OpenAI().chat.completions.create
    create(model="gpt-5.5", messages=HI)
    assert [*create(model="gpt-5.4-mini", messages=HI, stream=True)]


def gemini_function_calling():
    with genai.Client() as client:
        client.chats.create(model="gemini-2.5-flash", config={"tools": [look]}).send_message("hi")


async def gemini_async():
    client = genai.Client()
    await client.aio.models.generate_content(model="gemini-2.5-flash", contents="hi")
    stream = await client.aio.models.generate_content_stream(model="gemini-2.5-flash", contents="hi")
    assert [chunk async for chunk in stream]
    await client.aio.aclose()


def converse_streams():
    client = boto3.Session().client("bedrock-runtime")
    for _ in range(2):
        assert [*client.converse_stream(modelId=BEDROCK, messages=[])["stream"]]


def invoke_model():
    client = boto3.Session().client("bedrock-runtime")
    for model in (BEDROCK, "meta.llama3-3-70b-instruct-v1:0"):
        json.load(client.invoke_model(modelId=model, body="{}")["body"])


async def agents_sdk():
    model = agents.OpenAIResponsesModel("gpt-5.5", openai.AsyncOpenAI())
    await agents.Runner.run(agents.Agent("looker", model=model, tools=[agents.function_tool(look)]), "hi")


async def pydantic_agent():
    async with pydantic_ai.Agent("anthropic:claude-sonnet-4-6", tools=[look]).run_stream("hi") as result:
        await result.get_output()


def langgraph_subagent():
    def helper() -> str:
        """Helps."""
        return create_agent(ChatAnthropic(model="claude-haiku-4-5")).invoke({"messages": HI})["messages"][-1].text

    create_agent(ChatAnthropic(model="claude-sonnet-4-6"), [helper]).invoke({"messages": HI})


LOOPS = {
    "anthropic-tool-runner-until-done": claude_tool_runner,
    "openai-chat": chat,
    "gemini-automatic-function-calling": gemini_function_calling,
    "gemini-async": gemini_async,
    "strands-on-bedrock": converse_streams,
    "boto3-invoke-model": invoke_model,
    "agents-run": agents_sdk,
    "pydantic-ai-stream": pydantic_agent,
    "langgraph-subagent-in-a-tool": langgraph_subagent,
}
RUNTIMES = {
    "anthropic-retry-after-refusals": claude,
    "anthropic-retry-after-reset": claude,
    "anthropic-compaction-streamed": claude_stream,
    "anthropic-stream-ends-early": claude_stream,
    **LOOPS,
}


def run(name):
    if result := RUNTIMES[name]():
        asyncio.run(result)


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_record_is_the_bill(api, name):
    api.play(*SCENARIOS[name]["exchanges"])
    with tap.invocation() as call:
        run(name)
    assert api.exchanges == []
    assert_is_the_bill(call.record, SCENARIOS[name])


@pytest.mark.parametrize("name", LOOPS)
def test_a_budget_stops_the_second_request(api, name):
    exchanges = SCENARIOS[name]["exchanges"]
    api.play(*exchanges)
    with pytest.raises(tap.Stopped), tap.invocation(budget=Budget(tokens=1)) as call:
        run(name)
    assert api.exchanges == exchanges[1:]
    assert (call.record.outcome, call.record.requests, call.record.tokens_caveat) == ("cancelled", 1, None)


def test_the_manuals_first_example(api, capsys):
    scenario = SCENARIOS["anthropic-retry-after-refusals"]
    api.play(*scenario["exchanges"])
    assert_is_the_bill(lines_of("docs/runtime.md").call.record, scenario)


def test_beside_sentry(api):
    """Sentry's hooks stay for the life of a process, so it has one of its own."""
    api.play(*SCENARIOS["openai-chat"]["exchanges"])
    code = """
import openai, sentry_sdk, threading
from turnmeter import tap
class Nowhere(sentry_sdk.Transport):
    def capture_envelope(self, envelope): pass
with tap.invocation():
    pass
sentry_sdk.init(transport=Nowhere, traces_sample_rate=1)
create = openai.OpenAI().chat.completions.create
with sentry_sdk.start_span(name="prompt"), tap.invocation() as call:
    create(model="m", messages=[])
    thread = threading.Thread(target=lambda: [*create(model="m", messages=[], stream=True)])
    thread.start()
    thread.join()
print(call.record.tokens.total, call.record.tokens_caveat)
"""
    billed = sum(map(sum, SCENARIOS["openai-chat"]["bill"]["models"].values()))
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [str(billed), "None"]
