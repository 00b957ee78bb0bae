"""Lines of Claude Code's and Codex's logs, for what no recording shows. Counts are (input, output)."""

import json
from datetime import UTC, datetime, timedelta
from itertools import count

_ids = count(1)


def at(second):
    moment = datetime(2026, 6, 1, 12, tzinfo=UTC) + timedelta(seconds=second)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path


def line(kind, second, **more):
    head = {"parentUuid": None, "isSidechain": False, "type": kind, "uuid": f"u{next(_ids)}", "timestamp": at(second)}
    return head | {"sessionId": "s1", "version": "2.1.222", "cwd": "/app"} | more


def asked(second, **more):
    return line("user", second, message={"role": "user", "content": "go"}, **more)


def answered(second, input, output, *, id=None, tool=None, stop="end_turn", usage=None, **more):
    block = {"type": "tool_use", "id": "call", "name": tool} if tool else {"type": "text", "text": "ok"}
    counts = {"input_tokens": input, "output_tokens": output} | (usage or {})
    message = {"id": id or f"msg_{next(_ids)}", "model": "claude-opus-4-6", "content": [block], "usage": counts}
    return line("assistant", second, message=message | {"stop_reason": stop}, **more)


def tool_result(second, **result):
    content = [{"tool_use_id": "call", "type": "tool_result"}]
    return line("user", second, message={"role": "user", "content": content}, toolUseResult=result)


def in_agent(agent, lines):
    return [each | {"isSidechain": True, "agentId": agent} for each in lines]


def entry(second, kind, **payload):
    return {"timestamp": at(second), "type": kind, "payload": payload}


def event(second, kind, **more):
    return entry(second, "event_msg", type=kind, **more)


def meta(version, thread="a", second=0, **more):
    return entry(second, "session_meta", id=thread, cli_version=version, **more)


def token_count(second, total=None, last=None):
    def counts(pair):
        return {"input_tokens": pair[0], "cached_input_tokens": 0, "output_tokens": pair[1]}

    info = total and {"total_token_usage": counts(total), "last_token_usage": counts(last or total)}
    return event(second, "token_count", info=info)


def turn(second, id, *inside, end="task_complete", **start):
    opening = [event(second, "task_started", turn_id=id, **start), entry(second, "turn_context", model="gpt-5.5")]
    return [*opening, *inside, event(second + 5, end, turn_id=id)]
