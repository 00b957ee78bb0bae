"""What each agent means by the protocol's fields, as data."""

from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

from ..._shapes import version_numbers


@dataclass(frozen=True)
class AcpProfile:
    """How one agent reports usage. The defaults describe disjoint counts that cover one whole prompt."""

    name: str
    """The name in the agent's answer to `initialize`."""
    _: KW_ONLY
    since: str = "0"
    """The first version that this profile describes."""
    counts: Literal["prompt", "last_request", "session"] = "prompt"
    """What `usage` covers. `"session"` is a running total."""
    input_includes_reads: bool = False
    input_includes_writes: bool = False
    output_includes_thought: bool = True
    quota_rows: Literal["ignored", "name_the_model", "fuller"] = "ignored"
    """What the rows in `_meta.quota.model_usage` add: the model's name, or counts that include subagents."""
    subagent_tools: tuple[str, ...] = ()
    """The titles of tool calls that start a subagent."""
    cost_includes_subagents: bool = False
    separates_prompts: bool = False
    """Whether, in protocol 1, a prompt sent while another runs gets figures of its own."""
    totals_survive_reload: bool = False
    """Whether a loaded or resumed session's running totals go on from the last ones sent, even after a kill."""
    clear_commands: tuple[str, ...] = ()
    """The prompts that zero the running totals."""


UNKNOWN = AcpProfile("")
_profiles: dict[str, dict[tuple[int, ...], AcpProfile]] = {}


def register_agent(profile: AcpProfile) -> None:
    """Describe an agent, or one range of its versions. It replaces a profile of the same `name` and `since`."""
    _profiles.setdefault(profile.name, {})[version_numbers(profile.since)] = profile


def find_profile(name: str | None, version: str | None) -> AcpProfile:
    """The agent's profile for that version, or its latest one if the version is not known."""
    profiles, numbers = _profiles.get(name or "", {}), version_numbers(version)
    known = [since for since in profiles if not numbers or since <= numbers]
    return profiles[max(known)] if known else UNKNOWN


# Observed in 0.101.0. Its cost goes on after a clean exit, but restarts after a kill.
register_agent(
    AcpProfile(
        "@agentclientprotocol/claude-agent-acp",
        quota_rows="fuller",
        subagent_tools=("Task", "Agent"),
        cost_includes_subagents=True,
        clear_commands=("/clear", "/reset", "/new"),
    )
)
# Observed in 2.13.0. The source of 1.12.0 and 2.1.1 reports one request, and leaves cache writes in the input.
_CODEX = AcpProfile(
    "@agentclientprotocol/codex-acp",
    since="2.2.1",
    quota_rows="name_the_model",
    subagent_tools=("spawnAgent",),
    separates_prompts=True,
)
register_agent(_CODEX)
register_agent(replace(_CODEX, since="0", counts="last_request", input_includes_writes=True))
# Observed in 1.19.5.
register_agent(
    AcpProfile(
        "OpenCode",
        counts="last_request",
        output_includes_thought=False,
        subagent_tools=("task",),
        totals_survive_reload=True,
    )
)
# Observed in 0.72.0. A second prompt cancels the first.
register_agent(
    AcpProfile(
        "gemini-cli",
        input_includes_reads=True,
        output_includes_thought=False,
        quota_rows="name_the_model",
        separates_prompts=True,
    )
)
