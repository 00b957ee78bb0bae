"""Recorded exchanges of real SDKs with a scripted model API, a server that plays them again, and made-up requests."""

import json
import socket
import threading
from contextlib import suppress
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx2
import pytest

from turnmeter.prices import Prices

FOLDER = Path(__file__).parents[1] / "tap" / "exchanges"
SCENARIOS = {path.stem: json.loads(path.read_text()) for path in sorted(FOLDER.glob("*.json"))}
RECORDED_AT = datetime(2026, 12, 31, tzinfo=UTC)  # The bills are at that day's list prices.
UNLISTED = ("llama3.2", "meta.llama3-3-70b-instruct-v1:0")  # Their bills are at made-up rates.


def body_of(exchange):
    return "".join(exchange["chunks"]).encode("latin-1")


def four(tokens):
    """Input, cache reads, cache writes and output, as a bill has them."""
    cache = tokens.cache
    return [tokens.input, cache.read if cache else 0, cache.write if cache else 0, tokens.output]


def assert_is_the_bill(record, scenario):
    billed = scenario["bill"]["models"]
    counted = {row.model: four(row.tokens) for row in record.models}
    if scenario["expect"] != "exact":
        assert record.tokens_caveat == "partial"
        for model, counts in counted.items():
            assert all(ours <= theirs for ours, theirs in zip(counts, billed[model], strict=True))
        return
    assert (counted, record.tokens_caveat) == (billed, None)
    if billed.keys().isdisjoint(UNLISTED):
        charge = Prices().charge(record.model_copy(update={"started_at": RECORDED_AT}))
        dollars = pytest.approx(scenario["bill"]["usd"])
        assert (charge.low, charge.high, charge.caveat) == (dollars, dollars, None)


class Player(ThreadingHTTPServer):
    """Answers each request on loopback with the next of the `exchanges`."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.exchanges = []
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def play(self, *exchanges):
        self.exchanges = [*exchanges]

    def close(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        exchange = self.server.exchanges.pop(0)
        self.close_connection = True
        with suppress(OSError):  # The client may leave.
            if exchange["ending"] != "reset":
                self.answer(exchange)
            self.connection.shutdown(socket.SHUT_RDWR)

    def answer(self, exchange):
        self.send_response(exchange["status"])
        for name, value in {**exchange["headers"], "transfer-encoding": "chunked", "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()
        for chunk in exchange["chunks"]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk.encode("latin-1")))
        if exchange["ending"] not in ("cut", "stall"):
            self.wfile.write(b"0\r\n\r\n")


# Made-up requests. Each is billed the input that it names, and one token of output.

CHAT = "/v1/chat/completions"


def completion(input):
    usage = {"prompt_tokens": input, "completion_tokens": 1}
    return {"object": "chat.completion", "model": "gpt-4.1", "choices": [], "usage": usage}


def exchange(input=0, *, status=200, ending="whole"):
    return {"status": status, "headers": {}, "ending": ending, "chunks": [json.dumps(completion(input))]}


def post(reply, *, path=CHAT, status=200, headers=None, **request):
    """Send a request that is answered with `reply`, with no socket."""
    transport = httpx2.MockTransport(lambda _: httpx2.Response(status, headers=headers, json=reply))
    return httpx2.Client(transport=transport).post(f"http://127.0.0.1{path}", **request)


def ask(input):
    return post(completion(input)).raise_for_status()


async def ask_async(input):
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, json=completion(input)))
    response = await httpx2.AsyncClient(transport=transport).post(f"http://127.0.0.1{CHAT}")
    return response.raise_for_status()


def open_stream(*events):
    """Send a request, and return its response with these events yet to be read."""
    chunks = (f"data: {json.dumps(event)}\n\n".encode() for event in events)
    client = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, content=chunks)))
    return client.send(client.build_request("POST", f"http://127.0.0.1{CHAT}"), stream=True)


def seen(record):
    """A record's input, and the caveat on its tokens."""
    return record.tokens and record.tokens.input, record.tokens_caveat
