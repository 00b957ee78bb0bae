"""Each HTTP library, against a server on loopback."""

import asyncio
import gzip
import json
import multiprocessing
import socket
import urllib.request
from contextlib import suppress
from functools import partial

import aiohttp
import httpx
import httpx2
import pytest
import requests
import urllib3
import websockets.client
import websockets.protocol
import websockets.uri
from exchanges import CHAT, SCENARIOS, ask, assert_is_the_bill, body_of, completion, exchange, seen

from turnmeter import tap
from turnmeter.budget import Budget

ASK = {"model": "gpt-4.1", "messages": []}
ERRORS = (httpx.HTTPError, httpx2.HTTPError, aiohttp.ClientError, urllib3.exceptions.HTTPError, OSError)


def with_httpx(library, url, body):
    return library.post(url, json=body, verify=False).content


def with_httpx_streamed(library, url, body):
    with library.stream("POST", url, json=body, verify=False) as response:
        return b"".join(response.iter_bytes())


async def with_httpx_async(library, url, body):
    async with library.AsyncClient(verify=False) as client, client.stream("POST", url, json=body) as response:
        return await response.aread()


async def with_aiohttp(url, body):
    async with aiohttp.request("POST", url, json=body) as response:
        return await response.read()


async def with_aiohttp_lines(url, body):
    async with aiohttp.request("POST", url, data=json.dumps(body)) as response:
        return b"".join([line async for line in response.content])


async def with_aiohttp_chunks(url, body):
    async with aiohttp.request("POST", url, json=body) as response:
        return b"".join([chunk async for chunk, _ in response.content.iter_chunks()])


def with_urllib3(url, body):
    return urllib3.request("POST", url, json=body, retries=False).data


def with_urllib3_reads(url, body):
    response = urllib3.request("POST", url, json=body, retries=False, preload_content=False)
    return b"".join(iter(partial(response.read, 50), b""))


def with_requests(url, body):
    return requests.post(url, json=body).content


WAYS = {
    "httpx": partial(with_httpx, httpx),
    "httpx2": partial(with_httpx, httpx2),
    "httpx, streamed": partial(with_httpx_streamed, httpx),
    "httpx, async": partial(with_httpx_async, httpx),
    "httpx2, async": partial(with_httpx_async, httpx2),
    "aiohttp": with_aiohttp,
    "aiohttp, lines": with_aiohttp_lines,
    "aiohttp, chunks": with_aiohttp_chunks,
    "urllib3": with_urllib3,
    "urllib3, reads": with_urllib3_reads,
    "requests": with_requests,
}


@pytest.fixture(params=WAYS)
def send(request):
    def send(url, body=ASK):
        result = WAYS[request.param](url, body)
        return asyncio.run(result) if asyncio.iscoroutine(result) else result

    return send


@pytest.mark.parametrize(
    "name", ["openai-chat", "strands-on-bedrock", "anthropic-stream-cut", "anthropic-retry-after-reset"]
)
def test_the_caller_gets_every_byte_and_the_record_is_the_bill(api, send, name):
    api.play(*SCENARIOS[name]["exchanges"])
    with tap.invocation() as call:
        for each in SCENARIOS[name]["exchanges"]:
            if each["ending"] == "whole":
                assert send(api.url + each["path"], each["request"]) == body_of(each)
            else:
                with pytest.raises(ERRORS):
                    send(api.url + each["path"], each["request"])
    assert_is_the_bill(call.record, SCENARIOS[name])


def test_a_compressed_response_is_read(api, send):
    zipped = gzip.compress(body_of(exchange(9))).decode("latin-1")
    api.play(exchange() | {"headers": {"content-encoding": "gzip"}, "chunks": [zipped]})
    with tap.invocation() as call:
        assert json.loads(send(api.url + CHAT)) == completion(9)
    assert seen(call.record) == (9, None)


def test_a_request_that_is_held_back_is_not_sent(api, send):
    api.play(exchange(9), exchange(9))
    with pytest.raises(tap.Stopped), tap.invocation(budget=Budget(tokens=5)) as call:
        send(api.url + CHAT)
        assert b"budget of 5" in send(api.url + CHAT)
    assert (len(api.exchanges), seen(call.record)) == (1, (9, None))


def test_a_server_that_is_down_bills_nothing(send):
    with socket.socket() as closed, tap.invocation() as call, pytest.raises(ERRORS):
        closed.bind(("127.0.0.1", 0))
        send(f"http://127.0.0.1:{closed.getsockname()[1]}{CHAT}")
    assert seen(call.record) == (0, None)


def retry_in_urllib3(url):
    urllib3.request("POST", url, retries=urllib3.Retry(1, allowed_methods=None, status_forcelist=[429, 504]))


def retry_in_a_transport(url):
    class Retrying(httpx2.HTTPTransport):
        def handle_request(self, request):
            with suppress(httpx2.TransportError):
                super().handle_request(request).close()
            return super().handle_request(request)

    httpx2.Client(transport=Retrying(verify=False)).post(url)


def retry_in_a_middleware(url):
    async def again(request, handler):
        with suppress(aiohttp.ClientError):
            (await handler(request)).close()
        return await handler(request)

    async def send():
        async with aiohttp.request("POST", url, middlewares=[again]) as response:
            await response.read()

    asyncio.run(send())


@pytest.mark.parametrize("retry", [retry_in_urllib3, retry_in_a_transport, retry_in_a_middleware])
@pytest.mark.parametrize(
    ("first", "caveat"),
    [(exchange(status=429), None), (exchange(status=504), "partial"), (exchange(ending="reset"), "partial")],
)
def test_a_try_that_is_lost_beneath_the_client_may_be_billed(api, retry, first, caveat):
    api.play(first, exchange(9))
    with tap.invocation() as call:
        retry(api.url + CHAT)
    assert seen(call.record) == (9, caveat)


def raise_in_an_event_hook(url):
    httpx2.Client(event_hooks={"response": [httpx2.Response.raise_for_status]}, verify=False).post(url)


def raise_in_aiohttp(url):
    async def send():
        async with aiohttp.request("POST", url, raise_for_status=True):
            pass

    asyncio.run(send())


@pytest.mark.parametrize("refused", [retry_in_urllib3, raise_in_an_event_hook, raise_in_aiohttp])
def test_a_refusal_that_the_client_raises_bills_nothing(api, refused):
    api.play(exchange(status=429), exchange(status=429))
    with tap.invocation() as call, pytest.raises(ERRORS):
        refused(api.url + CHAT)
    assert seen(call.record) == (0, None)


def read_raw(url):
    with httpx2.stream("POST", url, verify=False) as response:
        assert [*response.iter_raw()]


def with_urllib(url):
    urllib.request.urlopen(url, b"{}").close()


def on_a_websocket(url):
    uri = websockets.uri.parse_uri("ws://127.0.0.1/v1/realtime")
    protocol = websockets.client.ClientProtocol(uri, state=websockets.protocol.OPEN)
    protocol.send_text(b"{}")
    assert protocol.data_to_send()


def in_a_child(url):
    child = multiprocessing.get_context("spawn").Process(target=int)
    child.start()
    child.join()


@pytest.mark.parametrize("unread", [read_raw, with_urllib, on_a_websocket, in_a_child])
def test_what_is_noticed_and_not_read_is_partial(api, unread):
    api.play(exchange(9))
    with tap.invocation() as call:
        ask(1)
        unread(api.url + CHAT)
    assert seen(call.record) == (1, "partial")
