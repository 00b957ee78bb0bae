"""What is known of a connection, of a session and of its open invocation.

    NEW or REOPENED --a prompt ends--> IN_USE
    any --`session/load` or `session/resume`--> LOADING, where updates are history --its response--> REOPENED
    any --a cancel or a lost message, if the agent lags after a cancel--> LAGGING, for good

An open invocation gathers each `Sign` of what happened in it. At its end they decide what the agent's figures left out.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from ._profiles import UNKNOWN, AcpProfile


@dataclass(slots=True)
class Connection:
    """What is known of the two ends."""

    agent: str | None = None
    profile: AcpProfile = UNKNOWN
    protocol: int = 1
    hears_client: bool = False
    process: int = 0  # how many handshakes there have been


class Phase(Enum):
    NEW = auto()
    LOADING = auto()
    REOPENED = auto()
    IN_USE = auto()
    LAGGING = auto()


class Sign(IntEnum):
    RUNNING = auto()  # protocol 2 has said so
    WORK = auto()  # the gauge moved, or a tool was called
    SEVERAL_REQUESTS = auto()
    SUBAGENT = auto()
    SUBAGENTS_COUNTED = auto()  # their tokens are in the figures
    SUBAGENTS_PRICED = auto()  # their cost is
    CANCEL = auto()
    BACKGROUND = auto()  # protocol 1 holds the response until the work that a task prompts is done
    OVERLAP = auto()  # with another prompt, whose figures the agent does not keep apart
    FAILURE = auto()
    CLEAR_APPROVED = auto()
    GAP = auto()  # a message was lost, which may have been a prompt
