"""Claude Code's transcripts as invocations.

No line ends an invocation: a background task can add to it at any later time, even from the session that follows a
`/clear`. So a project's sessions are read oldest first, and the latest 1,024 invocations are held open.

Tokens are the sum of the responses. The only cost is in `cost-state`, the running totals that a process saves as it
exits. The `Stretch` between two of them has a cost if one invocation's responses are all of its step.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from turnmeter import Caveat, InvocationUsage, Outcome, SessionAccount, TokenUsage
from turnmeter.adapters.claude.usage import ZERO_TOTALS, by_model
from turnmeter.kit import Baseline, Fields, Recent, as_cost, as_time, fields, sum_tokens, token_steps

from .._files import Log, jsonl_files, lines
from .transcript import Event, Kind, Response, Transcript, side_events

FOLDERS = ("projects",)
_HELD_OPEN = 1024


class Invocation(SessionAccount):
    def __init__(self, session_id: str | None, time: str) -> None:
        super().__init__("claude", session_id=session_id)
        self.describe(started_at=as_time(time))
        self.last_time = time
        self.outcome = Outcome.UNFINISHED
        self.has_work = False
        self.is_copy = False
        self.stretches = 0  # how many it has spent in
        self.saved_totals: tuple[Baseline, Baseline] | None = None  # before and after it, where it was alone between
        self.unlogged_compactions = 0
        self.unlogged_searches = 0

    def record(self) -> InvocationUsage:
        if self.unlogged_compactions > 0 or self.unlogged_searches:
            self.note(Caveat.PARTIAL, "tokens")
        if self.saved_totals and self.stretches == 1:
            before, after = self.saved_totals
            self.rebase_cost(before.cost, by_model=before.cost_by_model)
            self.observe_cost(after.cost, by_model=after.cost_by_model)
        self.describe(ended_at=as_time(self.last_time))
        return self.end(self.outcome)


@dataclass(slots=True)
class Stretch:
    """What was logged since a session's last `cost-state`."""

    starts_from: Baseline | None  # unknown in a fork
    searches: dict[str, object] = field(default_factory=dict)  # each model's count of web searches at its start
    spenders: Recent[Invocation] = field(default_factory=Recent)
    tokens: defaultdict[str, list[TokenUsage]] = field(default_factory=lambda: defaultdict(list))
    has_cut_response: bool = False
    follows_a_contradiction: bool = False

    def add(self, invocation: Invocation, response: Response) -> None:
        if invocation not in self.spenders:
            self.spenders.put(invocation, None)
            invocation.stretches += 1
        if response.tokens:
            parts = self.tokens[response.model or ""]
            parts.append(response.tokens)
            if len(parts) > 100:
                parts[:] = [sum_tokens(parts)]

    def unlogged(self, before: Baseline | None, after: Baseline) -> dict[str, TokenUsage] | None:
        """By model, what the totals rose by beyond the lines. `None` if they did not even cover them."""
        steps = token_steps(before.tokens, after.tokens) if before and after.tokens is not None else None
        if steps is None:
            return None
        rest = token_steps({model: sum_tokens(parts) for model, parts in self.tokens.items()}, _without_1m(steps))
        return None if rest is None else {model: tokens for model, tokens in rest.items() if tokens.total}


class Project:
    """Reads the sessions of one project's folder."""

    def __init__(self) -> None:
        self._held: deque[Invocation] = deque()
        self._owners: Recent[str | None, Invocation] = Recent()  # of tool calls, subagents and background shells
        self._answered_prompts: set[int] = set()  # by the hash of their uuid, which a fork's copy keeps
        self._saved_totals: Recent[tuple[object, float | None], Baseline] = Recent()  # a fork starts from one
        self._session_id: str | None = None
        self._launches: dict[str, str | None] = {}
        self._current: Invocation | None = None
        self._stretch = Stretch(ZERO_TOTALS)

    def read(self, logs: Iterable[Log]) -> Iterator[InvocationUsage]:
        for log in logs:
            self._session_id = log.path.stem
            self._current = None
            self._stretch = Stretch(ZERO_TOTALS)
            side, self._launches = side_events(log.path)
            for event in _by_time(Transcript(log.path), deque(side)):
                self._on_event(event)
                if len(self._held) > _HELD_OPEN:
                    yield from self._release(keep=_HELD_OPEN)
        yield from self._release(keep=0)

    def _release(self, *, keep: int) -> Iterator[InvocationUsage]:
        while len(self._held) > keep:
            invocation = self._held.popleft()
            if invocation.has_work:
                yield invocation.record()
            invocation.is_open = False

    def _begin(self, time: str, uuid: str | None, *, unprompted: bool, parent_id: str | None = None) -> Invocation:
        invocation = Invocation(self._session_id, time)
        invocation.begin(uuid, unprompted=unprompted, parent_id=parent_id)
        self._held.append(invocation)
        return invocation

    def _on_event(self, event: Event) -> None:
        match event.kind:
            case Kind.PROMPT:
                session_id, uuid, unprompted = event.value
                self._session_id = session_id or self._session_id
                self._current = self._begin(event.time, uuid, unprompted=unprompted)
                self._current.is_copy = uuid is not None and hash(uuid) in self._answered_prompts
            case Kind.NOTICE:
                owner = self._owners.get(event.value)
                if owner and owner.is_open:
                    self._current = owner
            case Kind.COPY:
                if event.value and not self._stretch.spenders:
                    self._stretch.starts_from = None
            case Kind.TOTALS:
                self._on_totals(event.time, event.value)
            case _:
                owner = self._owner(event)
                if not owner.is_copy:
                    self._on_work(owner, event)

    def _owner(self, event: Event) -> Invocation:
        """A subagent works for the invocation that launched or last resumed it, which its own lines do not name."""
        owner = self._current
        if event.agent:
            launch = self._launches.get(event.agent)
            owner = self._owners.get(event.agent) or (self._owners.get(launch) if launch else None) or owner
        if owner is None or not owner.is_open:  # its prompt is not in these logs, or is long past
            owner = self._begin(event.time, None, unprompted=True)
            owner.outcome = Outcome.COMPLETED
            if not event.agent:
                self._current = owner
        if event.agent:
            self._owners.put(event.agent, owner)
        return owner

    def _on_work(self, owner: Invocation, event: Event) -> None:
        match event.kind:
            case Kind.RESPONSE:
                self._on_response(owner, event.value)
                owner.last_time = event.time
                if not (event.agent or event.value.is_compaction):
                    owner.outcome = Outcome.UNFINISHED if event.value.stop_reason == "tool_use" else Outcome.COMPLETED
            case Kind.OUTCOME:
                if not event.agent:
                    owner.outcome = event.value
                return
            case Kind.ATTEMPT:
                owner.expect(event.value)
            case Kind.LAUNCH:
                self._owners.put(event.value, owner)
            case Kind.REFUSAL:
                for attempt in event.value or [None]:
                    owner.refuse(attempt)
            case Kind.WEB_TOOL if event.value == "WebSearch":
                owner.unlogged_searches += 1
            case Kind.WEB_TOOL:
                owner.note(Caveat.PARTIAL, "tokens")
            case Kind.COMPACTION:
                owner.unlogged_compactions += event.value
            case Kind.CAVEAT:
                owner.note(event.value, "tokens")
                self._stretch.has_cut_response = True
        owner.has_work = True

    def _on_response(self, owner: Invocation, response: Response) -> None:
        owner.add(response.tokens, model=response.model, request_id=response.id, apart=True)
        owner.describe(service_tier=response.tier)
        if not response.stop_reason:
            owner.note(Caveat.PARTIAL, "tokens")
            self._stretch.has_cut_response = True
        self._answered_prompts.add(hash(owner.invocation_id))
        self._stretch.add(owner, response)

    def _on_totals(self, time: str, line: Fields) -> None:
        stretch, totals = self._stretch, _totals_in(line)
        before, unlogged = self._explain(stretch, totals, line.get("startTime"))
        self._saved_totals.put((repr(line.get("startTime")), totals.cost), totals)
        searches = _searches_in(line)
        # Overlapping processes save one after the other, so after a contradiction only new lines make a step real.
        self._stretch = Stretch(totals, searches, follows_a_contradiction=unlogged is None)
        if before is None or unlogged is None or (stretch.follows_a_contradiction and not stretch.spenders):
            return
        searched = {
            model: unlogged.pop(model) for model in [*unlogged] if searches.get(model) != stretch.searches.get(model)
        }
        if searched and not self._credit_search(stretch, searched):
            unlogged |= searched
        spenders = [*stretch.spenders]
        if unlogged:
            spenders.append(self._unclaimed(time, unlogged, is_guess=stretch.has_cut_response))
        if len(spenders) == 1:
            spenders[0].saved_totals = before, totals
            if line.get("hasUnknownModelCost"):
                spenders[0].note(Caveat.APPROXIMATE, "cost")

    def _explain(
        self, stretch: Stretch, totals: Baseline, start_time: object
    ) -> tuple[Baseline | None, dict[str, TokenUsage] | None]:
        """Where the totals started from, and what they hold beyond the lines. A fork keeps its source's `startTime`."""
        if stretch.starts_from is None:
            for (source_start, _), source in self._saved_totals.items():
                if source_start == repr(start_time) and stretch.unlogged(source, totals) == {}:
                    return source, {}
        return stretch.starts_from, stretch.unlogged(stretch.starts_from, totals)

    def _credit_search(self, stretch: Stretch, searched: dict[str, TokenUsage]) -> bool:
        """A web search's request is only in the totals. It can be credited if one invocation searched."""
        searchers = [invocation for invocation in stretch.spenders if invocation.unlogged_searches]
        if len(searchers) != 1 or stretch.has_cut_response or not searchers[0].is_open:
            return False
        searchers[0].unlogged_searches = 0
        for model, tokens in searched.items():
            searchers[0].add_sum(tokens, model=model)
        return True

    def _unclaimed(self, time: str, unlogged: dict[str, TokenUsage], *, is_guess: bool) -> Invocation:
        """Titles, suggestions, and the CLI's estimates of responses that were cut."""
        invocation = self._begin(time, None, unprompted=True)
        invocation.outcome = Outcome.COMPLETED
        invocation.has_work = True
        invocation.stretches = 1
        for model, tokens in unlogged.items():
            invocation.add_sum(tokens, model=model)
        if is_guess:
            invocation.note(Caveat.APPROXIMATE, "tokens")
        return invocation


def _by_time(main: Iterable[Event], side: deque[Event]) -> Iterator[Event]:
    """A session's events with its subagents' among them. A `cost-state` has no time, and waits for the next event."""
    totals: list[Event] = []
    for event in main:
        if event.kind is Kind.TOTALS:
            totals.append(event)
            continue
        while side and side[0].time < event.time:
            yield side.popleft()
        if totals:
            yield from totals
            totals.clear()
        yield event
    yield from side
    yield from totals


def _without_1m(rows: dict[str, TokenUsage]) -> dict[str, TokenUsage]:
    """The totals' keys can end in `[1m]`, and the lines' models do not."""
    groups = defaultdict(list)
    for model, tokens in rows.items():
        groups[model.removesuffix("[1m]")].append(tokens)
    return {model: sum_tokens(group) for model, group in groups.items()}


def _searches_in(line: Fields) -> dict[str, object]:
    counts = {model: fields(row).get("webSearchRequests") for model, row in fields(line.get("modelUsage")).items()}
    return {model.removesuffix("[1m]"): count for model, count in counts.items() if count}


def _totals_in(line: Fields) -> Baseline:
    tokens, costs = by_model(line.get("modelUsage"))
    return Baseline(tokens=tokens, cost=as_cost(line.get("totalCostUSD")), cost_by_model=costs)


def read(logs: list[Log], root: Path) -> Iterator[InvocationUsage]:
    projects = defaultdict(list)
    for log in logs:
        projects[log.path.parent].append(log)
    for sessions in projects.values():
        yield from Project().read(sessions)


def baseline(root: Path, session_id: str) -> Baseline | None:
    """A resumed process starts from the last `cost-state`, whatever was spent after it."""
    paths = [path for path in jsonl_files(root, FOLDERS) if path.stem == session_id]
    if not paths:
        return None
    totals, is_proven = ZERO_TOTALS, len(paths) == 1
    for line in lines(paths[0], lambda line: b'"cost-state"' not in line):
        if isinstance(line, Caveat):
            is_proven = False
        elif line.get("type") == "cost-state":
            totals, is_proven = _totals_in(line), len(paths) == 1
    return totals.model_copy(update={"proven": is_proven})
