"""Qwen Code's chat files. Observed in 0.15.10 and 0.24.4.

Each request is a `ui_telemetry` line with `qwen-code.api_response`. From 0.24 those include subagents and compression,
so the files under `subagents/` only repeat them. A fork starts with copies that have `forkedFrom`. There is no cost,
and cache writes are left in the input.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from turnmeter import Caveat, InvocationUsage, Outcome, TokenUsage
from turnmeter.kit import Fields, as_time, dig, fields, inclusive_tokens, is_older, items, knows, read_counts, text

from ._format import Log, LogFormat, folder_from
from ._prompts import Prompt, Prompts, by_session, each_once

_NAMES = tuple(f"{name}_token_count" for name in ("input", "output", "cached_content", "thoughts", "total"))
_LOGS_ALL_REQUESTS = (0, 24)


def _home() -> Path:
    return folder_from("QWEN_RUNTIME_DIR" if os.environ.get("QWEN_RUNTIME_DIR") else "QWEN_HOME", "~/.qwen")


def _owns(line: Fields) -> bool:
    return "parentUuid" in line and ("systemPayload" in line or "parts" in dig(line, "message"))


def _identify(path: str, lines: Iterator[Fields]) -> Log | None:
    first = next(lines)
    if first.get("isSidechain"):
        return None
    return Log(path, text(first.get("sessionId")) or path, text(first.get("timestamp")) or "")


def _read_file(log: Log) -> Iterator[InvocationUsage]:
    prompts = Prompts("qwen", log.session)
    for line in prompts.entries(log.path):
        if "forkedFrom" in line:
            continue
        at, event = as_time(line.get("timestamp")), dig(line, "systemPayload", "uiEvent")
        prompts.project = text(line.get("cwd"))
        is_manual_compression = (text(event.get("prompt_id")) or "").startswith("compress-")
        if line.get("type") == "user" or is_manual_compression:
            prompts.start(at, text(line.get("uuid"))).is_waiting = True
        if line.get("type") == "tool_result":
            prompts.latest(at).is_waiting = True
        elif event.get("event.name") == "qwen-code.api_response":
            _on_response(prompts.latest(at), event)
        elif event.get("event.name") == "qwen-code.api_error":
            _on_error(prompts.latest(at), event)
        elif is_older(line.get("version"), _LOGS_ALL_REQUESTS) and _is_side_work(line):
            prompts.latest(at).note(Caveat.PARTIAL)
    return prompts.records()


@knows(*_NAMES, "tool_token_count")  # which the total shows too
def _read_tokens(response: object) -> TokenUsage:
    """Google's APIs count thoughts apart from the output, and the others inside it."""
    input, output, cached, thoughts, total = read_counts(fields(response), _NAMES, 2)
    is_googles = fields(response).get("auth_type") in ("gemini", "vertex-ai")
    if thoughts and (is_googles or total == input + output + thoughts):
        output += thoughts
    return inclusive_tokens(input, output, cached, None, thoughts)


def _on_response(prompt: Prompt, response: Fields) -> None:
    tokens = prompt.read_tokens(_read_tokens, response)
    prompt.add(tokens, model=text(response.get("model")), apart=True)
    prompt.outcome, prompt.is_waiting = Outcome.COMPLETED, False
    total = response.get("total_token_count")
    if tokens and total and total != tokens.total:  # a tool's prompt is only in the total
        is_above = isinstance(total, int) and total > tokens.total
        prompt.note(Caveat.PARTIAL if is_above else Caveat.APPROXIMATE, "tokens")


def _on_error(prompt: Prompt, error: Fields) -> None:
    prompt.outcome, prompt.is_waiting = Outcome.FAILED, False
    if error.get("status_code"):
        prompt.refuse()
    else:  # it was dropped, and billed
        prompt.note(Caveat.PARTIAL, "tokens")


def _is_side_work(line: Fields) -> bool:
    calls = (dig(part, "functionCall") for part in items(dig(line, "message").get("parts")))
    return line.get("subtype") == "chat_compression" or any(call.get("name") in ("task", "agent") for call in calls)


FORMAT: LogFormat[Log] = LogFormat(
    harness="qwen",
    home=_home,
    folders=("projects",),
    names=re.compile(r"(?!)"),  # they are named as Claude Code's are
    owns=_owns,
    identify=_identify,
    sessions=by_session,
    read=each_once(_read_file),
)
