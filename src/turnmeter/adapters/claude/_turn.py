"""What is known of a session's process, and of the turn that is open in it."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto


class TurnPhase(Enum):
    """Where a session is in its turn. `_session.py` tells the transitions."""

    IDLE = auto()
    FAILED = auto()
    CUT_SHORT = auto()
    BACKGROUND = auto()
    STARTED = auto()
    ANSWERED = auto()


class Product(Enum):
    """What printed the stream. Only an `init` tells."""

    UNKNOWN = auto()
    CLAUDE_CODE = auto()
    IMITATION = auto()


class Beside(IntEnum):
    """What worked beside the main loop in a turn. The highest one that was seen stands."""

    NOTHING = 0
    OWN_WORK = 1  # this turn's subagents, compaction or side requests
    EARLIER_WORK = 2  # a background task that an earlier invocation started


@dataclass(slots=True)
class ClaudeTurn:
    beside: Beside = Beside.NOTHING
    woken_by: str | None = None  # the invocation whose background task has ended
    latest: tuple[str, str | None, object] | None = None  # the main loop's last response: id, model and usage
    main_inputs: dict[str, int] = field(default_factory=dict)  # the input of each main-loop response, by its id
    main_models: set[str] = field(default_factory=set)
    tasks: set[str | None] = field(default_factory=set)  # the subagents that started or ended in this turn
    has_started_task: bool = False
    first_uuid: str | None = None
