"""What is known of a connection's two peers, of a session and of its open invocation.

    NEW or REOPENED --a prompt ends--> IN_USE
    any --`session/load` or `session/resume`--> LOADING, where updates are history --its response--> REOPENED
    any --a cancel or a lost message, if the agent lags after a cancel--> LAGGING, for good

An open invocation gathers each `Sign` of what happened in it. At its end they decide what the agent's figures left out.
"""

from dataclasses import dataclass
from enum import Enum, IntEnum, auto

from ._profiles import UNKNOWN, AcpProfile


@dataclass(slots=True)
class Peers:
    """What is known of the agent and the client."""

    agent: str | None = None
    profile: AcpProfile = UNKNOWN
    protocol: int = 1
    hears_client: bool = False
    process: int = 0  # how many handshakes there have been


class SessionPhase(Enum):
    NEW = auto()
    LOADING = auto()
    REOPENED = auto()
    IN_USE = auto()
    LAGGING = auto()


class Sign(IntEnum):
    RUNNING = auto()  # Protocol 2 has sent a running state.
    WORK = auto()  # The gauge moved, or a tool was called.
    SEVERAL_REQUESTS = auto()
    SUBAGENT = auto()
    SUBAGENTS_COUNTED = auto()  # The subagents' tokens are in the figures.
    CANCEL = auto()
    BACKGROUND = auto()  # Protocol 1 holds the response until the work that a task prompts is done.
    OVERLAP = auto()  # Another prompt ran too, and the agent does not keep their figures apart.
    FAILURE = auto()
    CLEAR_APPROVED = auto()
    GAP = auto()  # A message was lost, which may have been a prompt.
