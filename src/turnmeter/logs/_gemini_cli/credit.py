"""Gives the messages of a session, and of its subagents, to their prompts."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator

from turnmeter import Caveat, InvocationUsage, Outcome
from turnmeter.adapters.gemini_cli import TOOLS_WITH_A_PROMPT, normalize
from turnmeter.kit import Fields, as_time

from .._prompts import LoggedPrompt, LoggedPrompts
from .files import GeminiLog
from .messages import Call, Kind, Message, are_all_cancelled, keep_latest, messages_in

_SUBAGENT_TOOLS = ("cli_help", "codebase_investigator", "generalist", "browser_agent", "invoke_agent")

Messages = dict[str, Message]


def read(sessions: list[list[GeminiLog]]) -> Iterator[InvocationUsage]:
    for logs in sessions:
        main: Messages = {}
        subagents: list[tuple[GeminiLog, Messages]] = []
        for log in logs:
            messages = messages_in(log)
            if log.subagent or _is_an_unmarked_subagent(log, messages, main):
                subagents.append((log, messages))
                continue
            for message_id, message in messages.items():
                keep_latest(main, message_id, message)
        yield from _Conversation(logs).records(main, subagents)


def _is_an_unmarked_subagent(log: GeminiLog, messages: Messages, main: Messages) -> bool:
    """Whether a later file of a session starts while one of its prompts is at work, and is no copy of it."""
    if not main.keys().isdisjoint(messages):
        return False
    has_begun = False
    for message in main.values():
        if message.kind is Kind.PROMPT:
            has_begun = message.time <= log.began
        elif has_begun and message.last_time > log.began:
            return True
    return False


class _Conversation:
    def __init__(self, logs: list[GeminiLog]) -> None:
        self._logs = logs
        self._prompts = LoggedPrompts("gemini-cli", logs[0].session, logs[0].project())
        self._starts: list[tuple[str, LoggedPrompt]] = []
        # These count the subagents that each prompt started, less the files that were found.
        self._unnamed_subagents: Counter[LoggedPrompt] = Counter()
        self._is_at_cancelled_tools = False

    def records(self, main: Messages, subagents: list[tuple[GeminiLog, Messages]]) -> Iterator[InvocationUsage]:
        for message_id, message in main.items():
            self._on_main_agent(message_id, message)
        of_subagents: Messages = {}
        for log, messages in subagents:
            if of_subagents.keys().isdisjoint(messages):  # A copy of a subagent's file is not another subagent.
                self._unnamed_subagents[self._prompt_at(log.began)] -= 1
            for message_id, message in messages.items():
                keep_latest(of_subagents, message_id, message)
        for message in of_subagents.values():
            _count(self._prompt_at(message.time), message)
        for prompt, missing in self._unnamed_subagents.items():
            if missing > 0:
                prompt.note(Caveat.PARTIAL, "tokens")
        return self._prompts.records(parent_is_gone=all(log.subagent for log in self._logs))

    def _prompt_at(self, time: str) -> LoggedPrompt:
        earlier = bisect_right(self._starts, time, key=lambda start: start[0])
        if not earlier:
            return self._prompts.latest(as_time(time))
        _, prompt = self._starts[earlier - 1]
        return prompt

    def _on_main_agent(self, message_id: str, message: Message) -> None:
        at = as_time(message.time)
        if message.kind is Kind.IMPORTED:
            self._prompts.pass_over_copy(self._logs[0], message.time)
            return
        if message.kind is Kind.PROMPT:
            self._starts.append((message.time, self._prompts.start(at, message_id)))
        prompt = self._prompts.latest(at)
        prompt.describe(ended_at=as_time(message.last_time))  # A tool, such as a subagent, ends after its message.
        self._follow(prompt, message)
        _count(prompt, message)
        for call in message.calls:
            self._on_call(prompt, call)

    def _follow(self, prompt: LoggedPrompt, message: Message) -> None:
        """Keep the prompt's outcome, and whether it waits for a request. Not every version logs a failed one."""
        match message.kind:
            case Kind.PROMPT:
                prompt.is_waiting = True
                self._is_at_cancelled_tools = False
            case Kind.TOOL_RESULT:
                prompt.is_waiting = not self._is_at_cancelled_tools
            case Kind.ANSWER | Kind.CANCELLED_TOOLS:
                # The results of tools are sent at once, unless the user has stopped them all.
                self._is_at_cancelled_tools = are_all_cancelled(message.calls)
                prompt.is_waiting = bool(message.calls) and not self._is_at_cancelled_tools
                if message.kind is Kind.ANSWER and prompt.outcome is Outcome.FAILED:  # A retry has succeeded.
                    prompt.outcome = Outcome.COMPLETED
            case Kind.CANCEL:
                prompt.outcome = Outcome.CANCELLED
                prompt.is_waiting = not self._is_at_cancelled_tools
            case Kind.API_ERROR:
                prompt.outcome = Outcome.FAILED
                prompt.is_waiting = True

    def _on_call(self, prompt: LoggedPrompt, call: Call) -> None:
        if call.subagent:
            has_a_file = any(log.subagent == call.subagent for log in self._logs)
            if not has_a_file:
                prompt.note(Caveat.PARTIAL, "tokens")
        elif call.tool in _SUBAGENT_TOOLS:
            self._unnamed_subagents[prompt] += 1


def _count(prompt: LoggedPrompt, message: Message) -> None:
    asks_a_model = any(call.tool in TOOLS_WITH_A_PROMPT and not call.was_cancelled for call in message.calls)
    may_have_cut_a_response = any(call.has_broken_off for call in message.calls)
    if message.kind is Kind.SUMMARY or asks_a_model or may_have_cut_a_response:
        prompt.note(Caveat.PARTIAL, "tokens")
    if message.kind is Kind.DAMAGE:
        prompt.note(Caveat.APPROXIMATE, "tokens")
    elif message.kind is Kind.ANSWER:
        tokens = prompt.read_tokens(normalize, _as_in_the_stream(message.tokens))
        prompt.add(tokens, model=message.model, apart=True)


def _as_in_the_stream(counts: Fields | None) -> Fields | None:
    """A message's `input` and `output` are the `prompt` and `candidates` of the stream's stats."""
    if counts is None:
        return None
    return {**counts, "prompt": counts.get("input"), "candidates": counts.get("output")}
