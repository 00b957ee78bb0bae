"""A small runtime that keeps one Claude Code process for many invocations, and says what each one cost.

Needs `claude-agent-sdk` and `nemo-fabric-adapter-contract`. Run it with prompts as its arguments.
"""

import asyncio
import sys
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ClaudeSDKClient, ConversationResetMessage, ResultMessage
from nemo_fabric_adapter_contract.models import AgentRunError, AgentRunResult, AgentRunStatus, AgentUsage

from turnmeter import InvocationUsage, Meter


def agent_usage(record: InvocationUsage) -> AgentUsage:
    tokens = record.tokens
    if tokens is None:
        return AgentUsage(cost_usd=record.cost)
    return AgentUsage(
        input_tokens=tokens.total_input,
        input_tokens_include_cache=True,
        cached_input_tokens=tokens.cache.read if tokens.cache else None,
        output_tokens=tokens.output,
        total_tokens=tokens.total,
        cost_usd=record.cost,
    )


class ClaudeRuntime:
    def __init__(self, client: ClaudeSDKClient, *, resumed: bool = False, timeout: float = 600) -> None:
        self.client, self.timeout = client, timeout
        self.meter = Meter("claude", resumed=resumed)
        self.background: list[InvocationUsage] = []  # work that ended outside any prompt
        self.session_id: str | None = None
        self.has_succeeded = False
        self.available = True
        self.lock = asyncio.Lock()

    async def invoke(self, prompt: str) -> AgentRunResult:
        async with self.lock:
            if not self.available:
                return self.failure("claude_runtime_unavailable", "An earlier invocation broke the session.")
            self.available = False  # until this invocation leaves the session in a known state
            try:
                async with asyncio.timeout(self.timeout):
                    result, record = await self.converse(prompt)
            except asyncio.CancelledError:
                self.meter.end("cancelled")
                raise
            except TimeoutError:
                return self.failure("claude_timed_out", "No result came in time.", self.meter.end("cancelled"))
            except EOFError:
                return self.failure("claude_missing_result", "The output has no result.", self.meter.end("failed"))
            except Exception as error:  # the SDK raises bare exceptions too
                return self.failure("claude_sdk_error", repr(error), self.meter.end("failed"))

            self.session_id = self.session_id or result.session_id
            if record.outcome != "completed":
                self.available = True
                return self.failure("claude_result_failed", result.result or result.subtype, record)
            if result.session_id != self.session_id:
                return self.failure("claude_session_mismatch", f"The session is now {result.session_id}.", record)
            self.available = self.has_succeeded = True
            output = {"response": result.result, **self.output(record)}
            return AgentRunResult(status=AgentRunStatus.SUCCEEDED, output=output, usage=agent_usage(record))

    async def converse(self, prompt: str) -> tuple[ResultMessage, InvocationUsage]:
        await self.client.query(prompt)
        async for message in self.client.receive_messages():
            record = self.meter.feed(message)
            if isinstance(message, ConversationResetMessage) and not self.has_succeeded:
                self.session_id = None
            elif record and isinstance(message, ResultMessage) and not record.unprompted:
                return message, record
            elif record:
                self.background.append(record)
        raise EOFError

    def output(self, record: InvocationUsage) -> dict[str, Any]:
        # AgentUsage has no place for a caveat, so the whole record goes into the output.
        return {"cost_usd": record.cost, "usage": record.model_dump(mode="json")}

    def failure(self, code: str, message: str, record: InvocationUsage | None = None) -> AgentRunResult:
        return AgentRunResult(
            status=AgentRunStatus.FAILED,
            error=AgentRunError(code=code, message=message),
            output=self.output(record) if record else {},
            usage=agent_usage(record) if record else None,
        )


async def main(prompts: list[str], options: ClaudeAgentOptions | None = None) -> list[AgentRunResult]:
    async with ClaudeSDKClient(options) as client:
        runtime = ClaudeRuntime(client, resumed=bool(options and (options.resume or options.continue_conversation)))
        results = [await runtime.invoke(prompt) for prompt in prompts]
    return results


if __name__ == "__main__":
    for result in asyncio.run(main(sys.argv[1:])):
        print(result.status.value, result.usage)
