"""Gives the messages of a session, and of its subagents' sessions, to their prompts.

A subagent is a child session, and its work goes to the prompt that was the latest when it was given its task.
"""

from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter

from turnmeter import Caveat, InvocationUsage, Outcome, TokenUsage
from turnmeter.adapters.opencode.usage import normalize, read_step
from turnmeter.kit import Fields, as_cost, as_time, has_tokens, is_older, readable, sum_tokens, text

from .._prompts import LoggedPrompt, LoggedPrompts, step_between
from .tables import Kind, Message, SessionRow

_OLDEST_EXACT = (1, 3, 3)


class Family:
    """A session with its descendants."""

    def __init__(self, sessions: list[SessionRow]) -> None:
        self._root = sessions[0]
        self._sessions = {session.id: session for session in sessions}
        self._prompts = LoggedPrompts("opencode", self._root.id, text(self._root.directory))
        self._owners: dict[str | None, LoggedPrompt] = {}  # of each message
        self._last_answer: Message | None = None  # of the main agent
        self._with_a_task: set[str] = set()  # the sessions that some message names as its subagent
        self._strays: dict[str, LoggedPrompt] = {}  # of the child sessions that no prompt set to work

    def records(self, messages: list[Message]) -> Iterator[InvocationUsage]:
        steps: defaultdict[str, list[Fields]] = defaultdict(list)
        for message in messages:
            self._with_a_task |= message.subagents
            steps[message.session.id] += message.steps
        for message in sorted(messages, key=attrgetter("created", "id")):
            if message.kind is Kind.LOST:
                self._prompts.aside(as_time(message.created), message.session.id, "undone").note(Caveat.PARTIAL)
            elif message.kind is Kind.END:
                self._on_end(message)
            else:
                self._on_message(message)
        for session in self._sessions.values():
            self._count_the_rest(session, steps[session.id])
        return self._prompts.records(parent_is_gone=self._root.parent_id is not None)

    def _on_message(self, message: Message) -> None:
        prompt = self._owners[message.id] = self._owner(message)
        if message.kind is Kind.ANSWER:
            prompt.identify(message.id)  # The stream's record has the same key.
            prompt.may_be_local = False
        if message.is_damaged or is_older(message.session.version, _OLDEST_EXACT):
            prompt.note(Caveat.APPROXIMATE)
        for step in message.steps:
            prompt.add(read_step(prompt, step), model=message.model, cost=step.get("cost"), apart=True)
        if message.lacks_a_request:
            prompt.note(Caveat.PARTIAL)
        elif message.outcome is Outcome.FAILED:
            prompt.refuse()
        if not message.subagents <= self._sessions.keys():  # A subagent's session has been deleted.
            prompt.note(Caveat.PARTIAL)
        if message.kind is Kind.ANSWER and message.session is self._root:
            self._last_answer = message
            prompt.describe(ended_at=as_time(message.completed))
            prompt.is_waiting = message.completed is None or message.calls_tools
            prompt.outcome = message.outcome

    def _owner(self, message: Message) -> LoggedPrompt:
        at, session = as_time(message.created), message.session
        if session is self._root and message.kind is Kind.PROMPT:
            return self._start(message)
        if message.parent_id in self._owners:
            return self._owners[message.parent_id]
        if session.id in self._strays:
            return self._strays[session.id]
        if self._starts_a_stray(message):
            self._strays[session.id] = self._prompts.aside(at, session.id)
            return self._strays[session.id]
        if message.kind is Kind.ANSWER:
            return self._prompts.latest(at)
        return self._prompts.latest()

    def _start(self, message: Message) -> LoggedPrompt:
        answer = self._last_answer
        if answer and answer.completed:
            if message.created <= answer.completed:  # A prompt that is typed in a tool loop takes its next step over.
                self._owners[answer.id].is_waiting = False
        prompt = self._prompts.start(as_time(message.created), message.id, unprompted=self._root.parent_id is not None)
        prompt.may_be_local = True  # One answer serves all the prompts that were queued.
        return prompt

    def _starts_a_stray(self, message: Message) -> bool:
        """Whether a child session starts while no prompt is at work, as it seems to once its task was undone."""
        session, answer = message.session, self._last_answer
        if session is self._root or session.id in self._with_a_task:
            return False
        if message.kind is not Kind.PROMPT:
            return False
        if answer is None:
            return True
        if self._owners[answer.id].is_waiting:
            return False
        return (answer.completed or 0) < session.created

    def _on_end(self, message: Message) -> None:
        if message.session is not self._root or not self._prompts.all:
            return
        prompt = self._prompts.latest(as_time(message.created))
        prompt.outcome = message.outcome
        prompt.is_waiting = message.outcome is Outcome.CANCELLED

    def _count_the_rest(self, session: SessionRow, steps: list[Fields]) -> None:
        """A session's totals hold the request for its title, which has no message."""
        totals = session.totals_as_a_step()
        if totals is None:
            return
        rest = _tokens_beyond(steps, totals)
        if has_tokens(rest):
            aside = self._prompts.aside(as_time(session.created), session.id, "rest")
            aside.add_sum(rest, cost=_cost_beyond(steps, totals))


def _tokens_beyond(steps: list[Fields], totals: Fields) -> TokenUsage | None:
    total = readable(normalize, totals["tokens"])
    if total is None:
        return None
    shown = [readable(normalize, step["tokens"]) for step in steps]
    return step_between(sum_tokens([tokens for tokens in shown if tokens]), total)


def _cost_beyond(steps: list[Fields], totals: Fields) -> float | None:
    total = as_cost(totals["cost"])
    if total is None:
        return None
    shown = sum(as_cost(step["cost"]) or 0 for step in steps)
    return max(total - shown, 0)
