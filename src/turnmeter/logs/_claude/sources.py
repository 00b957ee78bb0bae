"""Where an event comes from: a session's own file, or a subagent's."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from turnmeter.adapters.claude.usage import ZERO_TOTALS
from turnmeter.kit import fields, text

from .._files import small_file
from .events import Event, FileStart
from .files import MODEL_CALLS, ClaudeLog
from .invocation import Invocation
from .model_calls import model_calls
from .totals import Stretch
from .transcript import Transcript


@dataclass(slots=True, eq=False)
class Branch:
    """A session's own file. It has several where copies of it went on apart."""

    session_id: str
    project: str | None
    stretch: Stretch = field(default_factory=lambda: Stretch(ZERO_TOTALS))
    current: "Owner | None" = None


class Owner(NamedTuple):
    invocation: Invocation
    branch: Branch
    is_background: bool = False


class Source(NamedTuple):
    branch: Branch | None  # A subagent has none, and works in its owner's.
    agent: str | None
    launched_by: tuple[str | None, ...] = ()  # a tool call, or a workflow's run


def own_events(log: ClaudeLog, branch: Branch) -> Iterator[tuple[Source, Event]]:
    source = Source(branch, None)
    return ((source, event) for event in Transcript(log))


def side_events(log: ClaudeLog) -> Iterator[tuple[Source, Event]]:
    yield (
        Source(None, None),
        FileStart(log.began, None),
    )  # This makes the merge open the file only when its time has come.
    if log.agent == MODEL_CALLS:
        yield from ((Source(None, agent), event) for agent, event in model_calls(log))
    else:
        source = Source(None, log.agent, (_launching_call(log), folder_of(log)))
        yield from ((source, event) for event in Transcript(log))


def folder_of(log: ClaudeLog) -> str:
    """The name of a file's folder. For a workflow's agent, that is the `runId`."""
    return os.path.basename(os.path.dirname(log.path))


def _launching_call(log: ClaudeLog) -> str | None:
    [meta] = log.side_files()
    try:
        return text(fields(json.loads(small_file(meta))).get("toolUseId"))
    except ValueError:  # Up to 2.1.81 there is no such file, and the tool's result or the time tells.
        return None
