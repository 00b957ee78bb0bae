from contextlib import suppress

import anthropic
import pytest
from deepagents import create_deep_agent
from langchain_anthropic import ChatAnthropic
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from turnmeter import Meter

from .rig import counts, lines_of

CONFIG = {"configurable": {"thread_id": "t"}}


@pytest.fixture
def agent(rig):
    rig.process()
    model = ChatAnthropic(model="claude-sonnet-4-6", base_url=rig.api.url, api_key="dummy")
    return create_deep_agent(model=model, checkpointer=InMemorySaver())


def assert_is_the_bill(rig, record, outcome="completed"):
    assert (record.outcome, counts(record), record.tokens_caveat) == (outcome, rig.billed(), None)
    assert (record.session_id, record.requests) == ("t", len(rig.requests(-1)))


def test_the_pages_lines(rig, agent):
    page = lines_of("docs/harnesses/deepagents.md")
    for script in ("tools", "task", "plain"):
        assert_is_the_bill(rig, page.ask(agent, rig.prompt(script), "t"))


@pytest.mark.parametrize(
    "options",
    [
        {"stream_mode": ["updates", "values", "messages"], "subgraphs": True},
        {"stream_mode": ["updates", "values"], "subgraphs": True, "version": "v2"},
        {"stream_mode": "updates", "subgraphs": True},
        {"stream_mode": ["updates", "values"]},
        {"stream_mode": "updates"},
    ],
    ids=str,
)
def test_every_shape_of_part_and_the_snapshot(rig, agent, options):
    meter = Meter("deepagents")

    def ask(script):
        with suppress(anthropic.BadRequestError):
            for part in agent.stream({"messages": rig.prompt(script)}, CONFIG, **options):
                assert meter.feed(part) is None
        return meter.feed(agent.get_state(CONFIG))

    assert_is_the_bill(rig, ask("tools"))
    assert_is_the_bill(rig, ask("fails"), "failed")
    if options.get("subgraphs"):
        assert_is_the_bill(rig, ask("task"))
    else:
        assert ask("task").tokens_caveat == "partial"


def test_a_run_that_goes_on_after_a_humans_approval_is_exact(rig):
    rig.process()
    model = ChatAnthropic(model="claude-sonnet-4-6", base_url=rig.api.url, api_key="dummy")
    agent = create_deep_agent(model=model, checkpointer=InMemorySaver(), interrupt_on={"task": True})
    meter = Meter("deepagents")
    for given in ({"messages": rig.prompt("task")}, Command(resume={"decisions": [{"type": "approve"}]})):
        for part in agent.stream(given, CONFIG, stream_mode="updates", subgraphs=True):
            meter.feed(part)
        meter.feed(agent.get_state(CONFIG))
    assert (meter.total.invocations, counts(meter.total), meter.total.tokens_exact) == (2, rig.billed(), True)
