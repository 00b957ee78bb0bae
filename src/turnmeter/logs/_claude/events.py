"""What the lines of a transcript mean for spend. Times stay the log's own text, which sorts as they do."""

from dataclasses import dataclass, field

from turnmeter import Caveat, Outcome, TokenUsage
from turnmeter.kit import Fields, four_counts


@dataclass(slots=True)
class Event:
    time: str
    uuid: str | None  # of its line, which a copy keeps


@dataclass(slots=True)
class FileStart(Event):
    """A subagent's file begins. This is no spend, and only holds the file's place in the order of time."""


@dataclass(slots=True)
class PromptStart(Event):
    session_id: str | None
    cwd: str | None
    is_unprompted: bool
    task: str | None  # A task's notice starts a turn that belongs to the invocation that launched the task.


@dataclass(slots=True)
class TeamMessage(Event):
    """A teammate is set to work, or its reply starts a turn. Nothing ties either to a prompt."""


@dataclass(slots=True)
class Attempt(Event):
    """A request begins. Its `uuid` is the `requestRef` of its response."""


@dataclass(slots=True)
class Refusal(Event):
    attempts: list[str]


@dataclass(slots=True)
class Response(Event):
    message_id: str | None
    attempt: str | None = None
    model: str | None = None
    tokens: TokenUsage | None = None
    usage: Fields = field(default_factory=dict)
    stop_reason: str | None = None  # Without a stop reason, the output count is a placeholder.
    last_time: str = ""
    tools: list[tuple[str, str | None]] = field(default_factory=list)  # the name and id of each call
    is_sidechain: bool = False
    is_compaction: bool = False
    is_too_old: bool = False  # Its version does not log every request.

    @property
    def identity(self) -> tuple[object, ...]:
        """What a response's copies share. A gateway may give every response the same id, so the input counts too."""
        if not self.message_id or self.tokens is None:
            return self.uuid, self.time
        if not self.tokens.total_input:
            return self.uuid, self.time
        input, cache_read, cache_write, _ = four_counts(self.tokens)
        return self.message_id, (input, cache_read, cache_write)

    @property
    def launching_calls(self) -> list[str | None]:
        """The ids of its calls that start a subagent."""
        return [call for tool, call in self.tools if tool in ("Agent", "Task")]


@dataclass(slots=True)
class Launch(Event):
    """A tool's result names work that goes on elsewhere: a subagent, a workflow or a background shell."""

    names: list[str]
    is_background: bool
    transcript: str | None  # the subagent or the workflow whose file must be among the logs
    last_request: TokenUsage | None  # of a subagent that has finished


@dataclass(slots=True)
class Compaction(Event):
    """A `compact_boundary` line. Only a `Response` in the file of model calls has the compaction's usage."""


@dataclass(slots=True)
class Hook(Event):
    """A Stop hook ran, which may have asked a model."""


@dataclass(slots=True)
class Ending(Event):
    outcome: Outcome
    is_printed: bool = False  # The ending is an `assistant` line, which the stream has too.


@dataclass(slots=True)
class Loss(Event):
    """A request has no usage here, or a line is damaged."""

    caveat: Caveat = Caveat.PARTIAL


@dataclass(slots=True)
class MarkedCopy(Event):
    """History from another session."""

    inherits_totals: bool
    response: Response | None  # This is set if the copied line is a response, and has that line's own time.


@dataclass(slots=True)
class Totals(Event):
    """A `cost-state` line. It has no time of its own, so its `time` is the next event's."""

    line: Fields
    after: str  # the time of the event before it
