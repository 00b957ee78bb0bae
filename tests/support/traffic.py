"""Endless sound traffic for load tests and the benchmark. Each invocation uses one input token and costs a cent."""

from itertools import count

from simulators.renderers import MODEL, RENDERERS, SECRET

from turnmeter import CacheUsage, TokenUsage


def claude(session):
    yield [{"type": "system", "subtype": "init", "session_id": session, "claude_code_version": "2.1.358"}]
    for n in count(1):
        row = {"inputTokens": n, "outputTokens": 0, "cacheReadInputTokens": 0, "cacheCreationInputTokens": 0}
        usage, ids = {"input_tokens": 1, "output_tokens": 0}, {"session_id": session}
        totals = {"modelUsage": {MODEL: {**row, "costUSD": n / 100}}, "total_cost_usd": n / 100}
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


def rendered(kind):
    def traffic(session):
        renderer = kind(session)
        one_token = renderer.billable(TokenUsage(input=1, output=0, cache=CacheUsage()))
        yield renderer.open()
        while True:
            yield [*renderer.start(), *renderer.request(one_token, 0.01), *renderer.end()]

    return traffic


TRAFFIC = {"claude": claude, "codex": codex, "acp": acp} | {kind.HARNESS: rendered(kind) for kind in RENDERERS}
WITH_COST = ["claude", "acp", *(kind.HARNESS for kind in RENDERERS if kind.HAS_COST)]
INTERLEAVING = ["claude", "codex", "acp", *(kind.HARNESS for kind in RENDERERS if kind.INTERLEAVES)]


def play(meter, session, invocations):
    """Feed the next invocations of a session. Its opening counts as one."""
    for _, messages in zip(range(invocations), session, strict=False):
        for message in messages:
            meter.feed(message)
