"""The example runtime's answers to what a real CLI cannot be made to do."""

import asyncio

import pytest
from claude_agent_sdk import (
    AssistantMessage,
    CLIConnectionError,
    ConversationResetMessage,
    ResultMessage,
    SystemMessage,
)
from claude_runtime import ClaudeRuntime

USAGE = {"input_tokens": 10, "output_tokens": 2}
INIT = SystemMessage("init", {"session_id": "a", "claude_code_version": "2.1.358"})


def result(session, cost, *, failed=False, **fields):
    return ResultMessage("success", 1, 1, failed, 1, session, total_cost_usd=cost, usage=USAGE, result="ok", **fields)


class Client:
    def __init__(self, turns):
        self.turns = iter(turns)

    async def query(self, prompt):
        self.turn = next(self.turns)

    async def receive_messages(self):
        for step in self.turn:
            if isinstance(step, Exception):
                raise step
            yield await asyncio.sleep(60) if step == "hang" else step


def invoke(*turns, extra=0):
    async def all_of_them():
        runtime = ClaudeRuntime(Client(turns), timeout=0.2)
        return [await runtime.invoke("go") for _ in range(len(turns) + extra)]

    results = asyncio.run(all_of_them())
    return [result.error and result.error.code for result in results], results


def test_a_reset_before_the_first_success_establishes_a_new_id():
    reset = ConversationResetMessage(new_conversation_id="c", uuid="u", session_id="a")
    codes, _ = invoke([result("a", 0.1, failed=True)], [reset, result("b", 0.0)], [result("b", 0.2)])
    assert codes == ["claude_result_failed", None, None]


def test_another_id_with_no_reset_is_a_mismatch_that_still_has_its_cost():
    codes, results = invoke([result("a", 0.1)], [result("b", 0.3)], extra=1)
    assert codes == [None, "claude_session_mismatch", "claude_runtime_unavailable"]
    assert results[1].usage.cost_usd == 0.3


def test_background_work_is_not_taken_for_the_answer():
    unprompted = result("a", 0.3, origin={"kind": "task-notification"})
    working = AssistantMessage([], "haiku", parent_tool_use_id="t", usage=USAGE, session_id="a")
    _, results = invoke([result("a", 0.1)], [working, unprompted, result("a", 0.7)])
    assert results[1].usage.cost_usd == 0.4


@pytest.mark.parametrize(
    ("ending", "code"),
    [([CLIConnectionError("gone")], "claude_sdk_error"), (["hang"], "claude_timed_out"), ([], "claude_missing_result")],
)
def test_a_broken_invocation_keeps_its_partial_usage_and_ends_the_runtime(ending, code):
    codes, results = invoke([INIT, AssistantMessage([], "sonnet", usage=USAGE, session_id="a"), *ending], extra=1)
    assert codes == [code, "claude_runtime_unavailable"]
    assert (results[0].usage.input_tokens, results[0].output["usage"]["tokensCaveat"]) == (10, "partial")
