"""What the messages in Gemini CLI's files mean for spend.

Each request is a message of the type `gemini`, with `tokens`. A message is written again when it changes.
Compression and `/chat resume` write the history again under new ids, all at one moment and without `tokens`.
"""

from collections.abc import Iterator
from datetime import timedelta
from enum import Enum, auto
from typing import NamedTuple

from turnmeter import Caveat
from turnmeter.kit import Fields, as_time, dig, fields, items, text

from .files import GeminiLog, entries, is_an_import

_ONE_MOMENT = timedelta(milliseconds=5)
_NO_PROMPT = ("<session_context>", "I ran the following shell command:")


class Kind(Enum):
    PROMPT = auto()
    TOOL_RESULT = auto()
    SUMMARY = auto()  # of a compression, whose request has no counts
    ANSWER = auto()
    CANCELLED_TOOLS = auto()  # After the notice of a cancel, the stopped calls are written as an answer of their own.
    CANCEL = auto()
    API_ERROR = auto()
    IMPORTED = auto()  # an answer that another session was billed for
    DAMAGE = auto()


class Call(NamedTuple):
    tool: str | None
    was_cancelled: bool
    time: str
    subagent: str | None  # its id, in the versions that give it
    has_broken_off: bool  # The subagent has failed or was cancelled, though the call itself is a success.


class Message(NamedTuple):
    kind: Kind
    time: str
    model: str | None = None
    tokens: Fields | None = None
    calls: tuple[Call, ...] = ()

    @property
    def last_time(self) -> str:
        """The latest of the message's own time and those of its calls."""
        return max([self.time, *(call.time for call in self.calls)])


def are_all_cancelled(calls: tuple[Call, ...]) -> bool:
    return bool(calls) and all(call.was_cancelled for call in calls)


def messages_in(log: GeminiLog) -> dict[str, Message]:
    """The last form of each message by its id, in the order in which they first came."""
    messages: dict[str, Message] = {}
    time, has_imported = log.began, False
    for entry in entries(log.path):
        if isinstance(entry, Caveat):
            messages[f"{log.path} {len(messages)}"] = Message(Kind.DAMAGE, time)
            continue
        has_imported |= is_an_import(entry)
        message_id = text(entry.get("id"))
        time = text(entry.get("timestamp")) or time
        message = _message(entry, time)
        if message is None or message_id is None:
            continue
        is_imported = has_imported and time < log.began
        if not is_imported:
            keep_latest(messages, message_id, message)
        elif message.tokens:
            messages[message_id] = Message(Kind.IMPORTED, time)
    return _without_rewritten_history(messages)


def keep_latest(messages: dict[str, Message], message_id: str, message: Message) -> None:
    """A later form that has lost its tokens does not replace one that has them."""
    had_tokens = message_id in messages and messages[message_id].tokens
    if message.tokens or not had_tokens:
        messages[message_id] = message


def _message(entry: Fields, time: str) -> Message | None:
    if entry.get("type") == "gemini" or entry.get("tokens"):
        return _answer(entry, time)
    content = entry.get("content")
    match entry.get("type"):
        case "info" if _words_in(content).startswith("Request cancelled"):
            return Message(Kind.CANCEL, time)
        case "error" if _words_in(content).startswith("[API Error:"):
            return Message(Kind.API_ERROR, time)
        case "user":
            return _user_message(content, time)
    return None


def _user_message(content: object, time: str) -> Message | None:
    if any("functionResponse" in fields(part) for part in items(content)):
        return Message(Kind.TOOL_RESULT, time)
    words = _words_in(content)
    if words.startswith(_NO_PROMPT):
        return None
    if "<state_snapshot>" in words:
        return Message(Kind.SUMMARY, time)
    return Message(Kind.PROMPT, time)


def _words_in(content: object) -> str:
    """A message's `content` is a text, or a list of parts."""
    if isinstance(content, str):
        return content
    return "".join(text(fields(part).get("text")) or "" for part in items(content))


def _answer(entry: Fields, time: str) -> Message:
    calls = tuple(_call(fields(call), time) for call in items(entry.get("toolCalls")))
    tokens = dig(entry, "tokens") or None
    is_bare = not (tokens or entry.get("content"))
    if is_bare and are_all_cancelled(calls):
        return Message(Kind.CANCELLED_TOOLS, time, calls=calls)
    return Message(Kind.ANSWER, time, text(entry.get("model")), tokens, calls)


def _call(call: Fields, time: str) -> Call:
    was_cancelled = call.get("status") == "cancelled"
    has_broken_off = dig(call, "resultDisplay").get("state") in ("error", "cancelled")
    time = text(call.get("timestamp")) or time
    return Call(text(call.get("name")), was_cancelled, time, text(call.get("agentId")), has_broken_off)


def _without_rewritten_history(messages: dict[str, Message]) -> dict[str, Message]:
    kept = {}
    for burst in _bursts(messages):
        kinds = [message.kind for message in burst.values()]
        has_output_of_a_model = Kind.ANSWER in kinds or Kind.SUMMARY in kinds
        is_history = len(burst) > 1 and has_output_of_a_model
        for message_id, message in burst.items():
            if not is_history or message.kind is Kind.SUMMARY:
                kept[message_id] = message
    return kept


def _bursts(messages: dict[str, Message]) -> Iterator[dict[str, Message]]:
    """The messages in bursts. Those with no tokens that were written at one moment share one, and others are alone."""
    burst: dict[str, Message] = {}
    previous = None
    for message_id, message in messages.items():
        if previous and not _are_of_one_burst(previous, message):
            yield burst
            burst = {}
        burst[message_id] = message
        previous = message
    yield burst


def _are_of_one_burst(first: Message, second: Message) -> bool:
    if not (_may_be_rewritten(first) and _may_be_rewritten(second)):
        return False
    start, end = as_time(first.time), as_time(second.time)
    if start is None or end is None:
        return False
    return abs(end - start) <= _ONE_MOMENT


def _may_be_rewritten(message: Message) -> bool:
    return not message.tokens and message.kind in (Kind.PROMPT, Kind.TOOL_RESULT, Kind.SUMMARY, Kind.ANSWER)
