"""Claude Code's logs. Observed from 1.0.60 to 2.1.358.

`files` groups them into sessions. `transcript` and `model_calls` read a file as `events`, and `sources` tells whose
those are. `credit` gives each event to its `invocation`, and `totals` holds the lines against the saved totals.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from turnmeter.kit import Fields

from .._format import UUID, Expiry, LogFormat, folder_from, settings_in
from .._search import logs_beside
from .credit import counterparts, read, read_with_ties
from .files import ClaudeLog, by_session, identify, places_beside
from .totals import baseline

_TYPES = ("queue-operation", "api-request-route", "cost-state", "file-history-snapshot", "fork-context-ref")
_DAYS_KEPT_BY_DEFAULT = 30


def _home() -> Path:
    return folder_from("CLAUDE_CONFIG_DIR", "~/.claude")


def _expiry() -> Expiry:
    days = settings_in(_home()).get("cleanupPeriodDays")
    if not isinstance(days, int) or days < 1:
        days = _DAYS_KEPT_BY_DEFAULT
    return Expiry(days, f"Claude Code deletes logs after {days} days: raise cleanupPeriodDays to keep them.")


def _owns(line: Fields) -> bool:
    is_a_message = "sessionId" in line and "parentUuid" in line
    if is_a_message:  # Qwen Code's messages have those two fields as well.
        return "isSidechain" in line or "userType" in line
    if line.get("type") in ("started", "result") and "agentId" in line:  # A workflow's journal has these.
        return True
    return line.get("type") in _TYPES or "leafUuid" in line


def _sessions(found: list[ClaudeLog], roots: Sequence[str]) -> list[list[ClaudeLog]]:
    names = {log.session for log in found if not log.agent}
    beside = logs_beside(places_beside(found, roots), FORMAT, lambda name: name.startswith(("agent-", "calls.")))
    return by_session([*found, *(log for log in beside if log.agent and log.session in names)])


FORMAT: LogFormat[ClaudeLog] = LogFormat(
    harness="claude",
    home=_home,
    variables=("CLAUDE_CONFIG_DIR",),
    expiry=_expiry,
    folders=("projects",),
    names=re.compile(rf"(agent-.+|{UUID})\.jsonl(\.gz|\.zst)?$|calls\.jsonl\.record$"),
    owns=_owns,
    identify=identify,
    sessions=_sessions,
    read=read,
    read_with_ties=read_with_ties,
    counterparts=counterparts,
    baseline=baseline,
)
