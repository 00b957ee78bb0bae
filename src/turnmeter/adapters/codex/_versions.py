"""What differs between versions of Codex. Fields that only some versions send are read wherever they come:

field                                       missing up to   without it
`reasoning_output_tokens` in `exec`         0.104.0         the total may start at zero in each process
`cacheWriteInputTokens`                     0.144.4         writes look like uncached input
`rootTurnId`                                0.160.0         the parent's items name the subagent's thread
`model` on a subagent's `subAgentActivity`  0.160.0         its row has no name
"""

from dataclasses import dataclass

from turnmeter.kit import is_older


@dataclass(slots=True)
class Version:
    """The version of the process on a connection. It is taken for the newest until `initialize` has answered."""

    is_exact: bool = True
    counts_before_tools: bool = False  # A tool call's usage precedes its item, and each request repeats the total.

    def learn(self, user_agent: str) -> None:
        """A user agent reads `<client>/<Codex's version> (<system>) ...`."""
        name = user_agent.partition("/")[2].partition(" ")[0]
        self.is_exact = not is_older(name, (0, 104))
        self.counts_before_tools = is_older(name, (0, 133))
