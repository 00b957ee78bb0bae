"""What each agent means by the protocol's fields, as data."""

from dataclasses import KW_ONLY, dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from turnmeter.kit import version_numbers


@dataclass(frozen=True)
class AcpProfile:
    """How one agent reports usage. The defaults describe disjoint counts that cover one whole prompt."""

    name: str
    """The name in the agent's answer to `initialize`."""
    _: KW_ONLY
    since: str = "0"
    """The first version that this profile describes."""
    counts: Literal["prompt", "last_request", "session", "chunks", "nothing"] = "prompt"
    """What `usage` covers. `"session"` is a running total. With `"chunks"` there is none, and each request's is in the
    `_meta.usage` of a message chunk. With `"nothing"` the agent is known to send no usage."""
    input_includes_reads: bool = False
    input_includes_writes: bool = False
    output_includes_thought: bool = True
    quota_rows: Literal["ignored", "name_the_model", "fuller"] = "ignored"
    """What the rows in `_meta.quota.model_usage` add: the model's name, or counts that include subagents."""
    subagent_tools: tuple[str, ...] = ()
    """The titles of tool calls that start a subagent. `*` stands for any text."""
    cost_includes_subagents: bool = False
    separates_prompts: bool = False
    """Whether, in protocol 1, a prompt sent while another runs gets figures of its own."""
    totals_survive_reload: bool = False
    """Whether a loaded or resumed session's running totals go on from the last ones sent, even after a kill."""
    clear_commands: tuple[str, ...] = ()
    """The prompts that zero the running totals."""
    clear_methods: tuple[str, ...] = ()
    """The client's other requests that zero them."""
    clear_options: tuple[str, ...] = ()
    """The ids of permission options that zero them within a prompt, once the gauge shows an empty context."""
    totals_restart_with_process: bool = False
    """Whether a session that another process began starts again from zero."""
    usage_includes_subagents: bool = False
    reports_cache: bool = True
    """Whether cache reads are told from other input. If not, tokens are `approximate`."""
    lags_after_cancel: bool = False
    """Whether, after a cancel, responses can have the figures of an earlier prompt."""


def matches(name: object, patterns: tuple[str, ...]) -> bool:
    if not isinstance(name, str):
        return False
    return name in patterns or any(fnmatchcase(name, pattern) for pattern in patterns)


UNKNOWN = AcpProfile("")
_profiles: dict[str, dict[tuple[int, ...], AcpProfile]] = {}


def register_agent(profile: AcpProfile) -> None:
    """Describe an agent, or one range of its versions. It replaces a profile of the same `name` and `since`."""
    _profiles.setdefault(profile.name, {})[version_numbers(profile.since)] = profile


def find_profile(name: str | None, version: str | None) -> AcpProfile:
    """The agent's profile for that version, or its latest one if the version is not known."""
    profiles = _profiles.get(name or "", {})
    first_versions = [*profiles]
    if numbers := version_numbers(version):
        first_versions = [since for since in profiles if since <= numbers]
    if not first_versions:
        return UNKNOWN
    return profiles[max(first_versions)]


# Observed in 0.101.0. Its cost goes on after a clean exit, but restarts after a kill.
register_agent(
    AcpProfile(
        "@agentclientprotocol/claude-agent-acp",
        quota_rows="fuller",
        subagent_tools=("Task", "Agent"),
        cost_includes_subagents=True,
        clear_commands=("/clear", "/reset", "/new"),
        clear_options=("exit-plan-clear-*",),
    )
)
# Its predecessor, observed in 0.23.1. Subagents and `/compact` are in the cost alone.
register_agent(
    AcpProfile(
        "@zed-industries/claude-agent-acp",
        subagent_tools=("Task", "Agent"),
        cost_includes_subagents=True,
        totals_restart_with_process=True,
        lags_after_cancel=True,
    )
)
# Observed in 2.13.0. The source of 1.12.0 and 2.1.1 reports one request, and leaves cache writes in the input.
_CODEX = AcpProfile(
    "@agentclientprotocol/codex-acp",
    since="2.2.1",
    quota_rows="name_the_model",
    subagent_tools=("spawnAgent", "Start subagent *"),
    separates_prompts=True,
)
register_agent(_CODEX)
register_agent(replace(_CODEX, since="0", counts="last_request", input_includes_writes=True))
# Its predecessor, `@zed-industries/codex-acp`, observed in 0.16.0.
register_agent(AcpProfile("codex-acp", counts="nothing"))
# Observed in 1.19.5, and Kilo in 7.7.7.
_OPENCODE = AcpProfile(
    "OpenCode",
    counts="last_request",
    output_includes_thought=False,
    subagent_tools=("task",),
    totals_survive_reload=True,
)
register_agent(_OPENCODE)
register_agent(replace(_OPENCODE, name="Kilo", cost_includes_subagents=True))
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
# Observed in 1.0.102. A second prompt cancels the first.
register_agent(
    AcpProfile(
        "Copilot",
        counts="session",
        input_includes_reads=True,
        input_includes_writes=True,
        usage_includes_subagents=True,
        separates_prompts=True,
        totals_restart_with_process=True,
    )
)
# Observed in 0.19.0. A second prompt is answered at once, and counted with the prompt after both.
register_agent(
    AcpProfile(
        "hermes-agent",
        counts="session",
        input_includes_reads=True,
        subagent_tools=("delegate*",),
        totals_restart_with_process=True,
        clear_commands=("/reset",),
        clear_methods=("session/set_model",),
    )
)
# Observed in 3.0.2.
register_agent(
    AcpProfile(
        "@mistralai/mistral-vibe",
        counts="session",
        input_includes_reads=True,
        subagent_tools=("Starting *",),
        totals_survive_reload=True,
    )
)
# Observed in 1.52.0. A prompt that makes no request repeats the last usage, and `/compact` gives the context's size.
register_agent(
    AcpProfile(
        "goose",
        counts="last_request",
        reports_cache=False,
        subagent_tools=("delegate",),
        cost_includes_subagents=True,
        totals_survive_reload=True,
    )
)
# Observed in 0.24.4.
register_agent(
    AcpProfile(
        "qwen-code",
        counts="chunks",
        input_includes_reads=True,
        subagent_tools=("Agent*",),
        usage_includes_subagents=True,
    )
)
