"""Endless sound traffic for load tests and the benchmark. Each invocation uses one input token and costs a cent."""

from itertools import count

MODEL = "claude-haiku-4-5"
SECRET = "words of the conversation"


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


def opencode(session):
    def event(kind, session=session, **properties):
        return {"type": kind, "properties": {"sessionID": session, **properties}}

    def answer(session, n, tokens):
        ids = {"messageID": f"{session}-a{n}"}
        counts = {"input": tokens, "output": 0, "reasoning": 0, "cache": {"read": 0, "write": 0}}
        step = {"id": f"{session}-f{n}", "type": "step-finish", "tokens": counts, "cost": tokens / 100, **ids}
        prompt = {"type": "text", "text": SECRET, "messageID": f"{session}-u{n}"}
        return [
            event("message.updated", session, info={"role": "user", "id": prompt["messageID"]}),
            event("message.part.updated", session, part=prompt),
            event("session.status", session, status={"type": "busy"}),
            event(
                "message.updated",
                session,
                info={"role": "assistant", "id": ids["messageID"], "parentID": prompt["messageID"]},
            ),
            event("message.part.updated", session, part=step),
            event("session.status", session, status={"type": "idle"}),
        ]

    yield [event("session.created", info={"title": SECRET})]
    for n in count(1):
        *start, _, idle = answer(session, n, 0)  # all of its spend is a child session's
        child = f"{session}-c{n}"
        yield [*start, event("session.created", child, info={"parentID": session}), *answer(child, n, 1), idle]


def copilot(session):
    def event(kind, **data):
        return {"method": "session.event", "params": {"sessionId": session, "event": {"type": kind, "data": data}}}

    yield []
    for n in count(1):
        prompt = event("user.message", interactionId=f"{session}-{n}", content=SECRET)
        yield [prompt, event("assistant.usage", inputTokens=1, outputTokens=0), event("session.idle")]


def pi(session):
    usage = {"input": 1, "output": 0, "cacheRead": 0, "cacheWrite": 0, "cost": {"total": 0.01}}
    yield [{"type": "session", "id": session}]
    for n in count(1):
        said = {"timestamp": n + 1, "content": SECRET, "responseId": session}
        yield [
            {"type": "agent_start"},
            {"type": "message_end", "message": {"role": "user", **said}},
            {"type": "message_end", "message": {"role": "assistant", "stopReason": "stop", "usage": usage, **said}},
            {"type": "agent_settled"},
        ]


def gemini_cli(session):
    stats = {"models": {"m": {"input_tokens": 1, "output_tokens": 0, "cached": 0, "total_tokens": 1}}}
    yield []
    while True:
        yield [{"type": "init", "session_id": session}, {"type": "result", "status": "success", "stats": stats}]


def qwen(session):
    yield []
    for n in count(1):
        usage = {"input_tokens": n, "output_tokens": 0, "total_tokens": n}
        yield [
            {"type": "system", "subtype": "init", "session_id": session},
            {"type": "result", "uuid": f"{session}-{n}", "session_id": session, "usage": usage, "result": SECRET},
        ]


TRAFFIC = {"claude": claude, "codex": codex, "acp": acp, "opencode": opencode, "copilot": copilot}
TRAFFIC |= {"pi": pi, "gemini-cli": gemini_cli, "qwen": qwen}
WITH_COST = ("claude", "acp", "opencode", "pi")
INTERLEAVING = [name for name in TRAFFIC if name not in ("pi", "gemini-cli")]  # those run one session at a time


def play(meter, session, invocations):
    """Feed the next invocations of a session. Its opening counts as one."""
    for _, messages in zip(range(invocations), session, strict=False):
        for message in messages:
            meter.feed(message)
