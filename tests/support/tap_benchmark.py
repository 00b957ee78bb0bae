"""The tap's cases of the benchmark: the vendors' SDKs over a transport that answers from memory, in CPU time."""

import json
import time
import timeit
from functools import partial

import anthropic
import httpx2
import openai

from turnmeter import tap
from turnmeter.budget import Budget
from turnmeter.tap._hooks import HOOKS

HI = [{"role": "user", "content": "hi"}]
ASK = {"model": "claude-sonnet-4-6", "max_tokens": 9, "messages": HI}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": ASK["model"], "content": []}
MESSAGE |= {"stop_reason": "end_turn", "usage": {"input_tokens": 1200, "output_tokens": 1}}


def cpu_timer(work, number):
    return lambda: timeit.timeit(work, number=number, timer=time.process_time) / number


def answering(respond):
    return {"api_key": "dummy", "http_client": httpx2.Client(transport=httpx2.MockTransport(respond))}


def streaming(events):
    """Each event comes in a piece of its own, which is the worst case."""
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    pieces = [f"{name}data: {json.dumps(event)}\n\n".encode() for name, event in zip(names, events, strict=True)]
    headers = {"content-type": "text/event-stream"}
    return answering(lambda _: httpx2.Response(200, headers=headers, content=iter(pieces)))


def anthropic_stream():
    delta = {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "a few words"}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 1000}}
    events = [{"type": "message_start", "message": MESSAGE | {"stop_reason": None}}, *[delta] * 1000, end]
    return partial(anthropic.Anthropic(**streaming(events)).messages.create, **ASK, stream=True)


def openai_stream():
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "gpt-5.5", "usage": None}
    delta = chunk | {"choices": [{"index": 0, "delta": {"content": "a few words"}, "finish_reason": None}]}
    end = chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    end["usage"] = {"prompt_tokens": 1200, "completion_tokens": 1000}
    create = openai.OpenAI(**streaming([*[delta] * 1000, end])).chat.completions.create
    return partial(create, model="gpt-5.5", messages=HI, stream=True)


def with_and_without(work, number, *, requests=1, **options):
    """The time for each request, where a block has so many."""

    def bare():
        for _ in range(requests):
            work()

    def tapped():
        with tap.invocation(**options) as call:
            bare()
        assert (call.record.requests, call.record.tokens_caveat) == (requests, None)

    ours, theirs = cpu_timer(tapped, number), cpu_timer(bare, number)
    return lambda: ours() / requests, lambda: theirs() / requests


def on_a_stream(make_stream):
    create = make_stream()
    return with_and_without(lambda: sum(1 for _ in create()), 3)


def on_a_plain_call(**options):
    client = anthropic.Anthropic(**answering(lambda _: httpx2.Response(200, json=MESSAGE)))
    return with_and_without(partial(client.messages.create, **ASK), 20, **options)


def outside_a_block(library, name):
    """The real hook, on a method that does nothing."""

    def nothing(*arguments):
        pass

    hooked = HOOKS[library][name](nothing)
    return cpu_timer(partial(hooked, None, None), 10_000), cpu_timer(partial(nothing, None, None), 10_000)


RATIOS = [
    ("tap: 1,000 deltas of anthropic", "the SDK alone", 1.25, partial(on_a_stream, anthropic_stream)),
    ("tap: 1,000 deltas of openai", "the SDK alone", 1.25, partial(on_a_stream, openai_stream)),
]
EXTRA_TIMES = [  # Their limits are in microseconds.
    ("tap: a call in a block of ten", "the SDK alone", 500, partial(on_a_plain_call, requests=10)),
    ("tap: a call and its own block", "the SDK alone", 500, on_a_plain_call),
    (
        "tap: a call under a budget",
        "the SDK alone",
        500,
        lambda: on_a_plain_call(requests=10, budget=Budget(dollars=1e6)),
    ),
    ("tap: send, outside a block", "no hook", 5, partial(outside_a_block, "httpx2", "Client.send")),
    ("tap: a read, outside a block", "no hook", 5, partial(outside_a_block, "urllib3", "HTTPResponse.read")),
    ("tap: a put, outside a block", "no hook", 5, partial(outside_a_block, "queue", "Queue.put")),
]
