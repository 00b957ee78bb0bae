"""The file `calls.jsonl.record`, which has the only usage of a compaction."""

from collections.abc import Iterator

from turnmeter import Caveat
from turnmeter.adapters.claude.usage import api_tokens
from turnmeter.kit import dig, fields, items, text

from .._files import lines
from .events import Attempt, Event, Loss, Response
from .files import ClaudeLog


def model_calls(log: ClaudeLog) -> Iterator[tuple[str | None, Event]]:
    """Compaction's usage, with the subagent that it is for: a line for what was `sent`, and one for what `came`."""
    waiting: list[tuple[str | None, str | None, str | None]] = []  # the id, model and subagent of each that was sent
    time = log.began
    for line in lines(log.path, lambda line: False):
        if isinstance(line, Caveat):
            yield None, Loss(time, None, line)
            continue
        call, uuid = fields(line.get("attachment")), text(line.get("uuid"))
        time = text(line.get("timestamp")) or time
        if sent := fields(call.get("sent")):
            first_run = fields(next(iter(items(dig(sent, "from").get("runs"))), None))
            agent = text(first_run.get("agentId"))
            waiting.append((uuid, text(sent.get("model")), agent))
            yield agent, Attempt(time, uuid)
        elif came := fields(call.get("came")):
            attempt, model, agent = waiting.pop() if waiting else (None, None, None)
            response = Response(time, uuid, uuid, attempt, model, api_tokens(came.get("usage")), last_time=time)
            response.usage = fields(came.get("usage"))
            if not came.get("isAborted"):
                response.stop_reason = text(came.get("stop_reason"))
            response.is_sidechain = True
            response.is_compaction = call.get("source") == "compact"
            yield agent, response
