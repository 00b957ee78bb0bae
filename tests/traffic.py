"""Endless sound traffic for load tests and the benchmark. Each invocation uses one input token and costs a cent."""

from itertools import count

SECRET = "words of the conversation"


def claude(session):
    yield []
    for n in count(1):
        row = {"inputTokens": n, "outputTokens": 0, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
        usage, ids = {"input_tokens": 1, "output_tokens": 0}, {"session_id": session}
        totals = {"modelUsage": {"m": {**row, "costUSD": n / 100}}, "total_cost_usd": n / 100}
        yield [
            {"type": "assistant", "message": {"id": f"m{n}", "usage": usage, "content": SECRET}, **ids},
            {"type": "result", "uuid": f"r{n}", "result": SECRET, "usage": usage, **totals, **ids},
        ]


def codex(session):
    yield [{"method": "thread/started", "params": {"thread": {"id": session, "preview": SECRET}}}]
    for n in count(1):
        turn = {"threadId": session, "turn": {"id": f"{session}-{n}", "items": [SECRET]}}
        pair = {"total": {"inputTokens": n, "outputTokens": 0}, "last": {"inputTokens": 1, "outputTokens": 0}}
        yield [
            {"method": "turn/started", "params": turn},
            {"method": "thread/tokenUsage/updated", "params": {"threadId": session, "tokenUsage": pair}},
            {"method": "turn/completed", "params": turn},
        ]


def acp(session):
    hello = {"result": {"protocolVersion": 1, "agentInfo": {"name": "OpenCode"}}}
    yield [hello, {"id": session, "method": "session/new"}, {"id": session, "result": {"sessionId": session}}]
    for n in count(1):
        id, cost = f"{session}-{n}", {"sessionUpdate": "usage_update", "cost": {"amount": n / 100, "currency": "USD"}}
        yield [
            {"id": id, "method": "session/prompt", "params": {"sessionId": session, "prompt": [{"text": SECRET}]}},
            {"method": "session/update", "params": {"sessionId": session, "update": cost}},
            {"id": id, "result": {"stopReason": "end_turn", "usage": {"inputTokens": 1, "outputTokens": 0}}},
        ]


TRAFFIC = {"claude": claude, "codex": codex, "acp": acp}


def play(meter, session, invocations):
    """Feed the next invocations of a session. Its opening counts as one."""
    for _, messages in zip(range(invocations), session, strict=False):
        for message in messages:
            meter.feed(message)
