"""The hooks do no harm, and one that cannot be put in place leaves a caveat."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import httpx
import httpx2
import pytest
import respx
import urllib3
from exchanges import CHAT, ask, completion, exchange, seen
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from turnmeter import tap
from turnmeter.tap import _hooks


def printed(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).split()


def test_importing_hooks_nothing_and_a_library_is_hooked_as_it_is_imported(api):
    api.play(exchange(9))
    code = f"""
import gc, sys, threading
def state(): return threading.Thread.start, [*gc.callbacks], [*sys.meta_path]
before = state()
from turnmeter import tap
print(state() == before)
with tap.invocation() as call:
    print("urllib3" in sys.modules)
    import urllib3
    urllib3.request("POST", "{api.url}{CHAT}")
print(call.record.tokens.input, call.record.tokens_caveat, type(urllib3.__loader__).__name__)
"""
    assert printed(code) == ["True", "False", "9", "None", "SourceFileLoader"]


@pytest.fixture
def no_missing_hooks(monkeypatch):
    monkeypatch.setattr(_hooks, "missing", set())


def test_a_library_that_cannot_be_hooked_gives_one_warning_and_a_caveat(monkeypatch, caplog, no_missing_hooks):
    monkeypatch.delattr(urllib3.HTTPConnectionPool, "_make_request")
    for _ in range(2):
        with tap.invocation() as call:
            ask(9)
        assert seen(call.record) == (9, "partial")
    assert caplog.text.count("urllib3.HTTPConnectionPool._make_request cannot be hooked") == 1
    monkeypatch.undo()
    with tap.invocation() as call:
        ask(9)
    assert seen(call.record) == (9, None)


@pytest.mark.parametrize("arguments", [{"target": CHAT}, {"method": "POST", "url": CHAT}])
def test_a_method_whose_arguments_or_result_have_changed_still_works(monkeypatch, caplog, arguments):
    monkeypatch.setattr(urllib3.HTTPConnectionPool, "urlopen", lambda pool, **options: SimpleNamespace(**options))
    with tap.invocation() as call:
        ask(9)
        assert vars(urllib3.HTTPConnectionPool("127.0.0.1").urlopen(**arguments)) == arguments
    assert seen(call.record) == (9, "partial")
    assert "cannot be read" in caplog.text


def test_a_hook_that_a_patch_took_away_is_put_back():
    with tap.invocation():
        ask(1)
    with mock.patch.object(httpx2.Client, "send", httpx2.Client.send.__wrapped__), tap.invocation() as call:
        ask(9)
    assert seen(call.record) == (9, None)


def test_a_stream_that_is_left_open_is_closed_once_with_its_loop(monkeypatch, caplog):
    async def slow_to_close(response):
        try:
            yield b"data: {}\n\n"
        finally:
            await asyncio.sleep(0)
            closed.append(response)

    async def leave_a_stream():
        transport = httpx2.MockTransport(lambda _: httpx2.Response(200, stream=httpx2.AsyncByteStream()))
        client = httpx2.AsyncClient(transport=transport)
        with tap.invocation():
            response = await client.send(client.build_request("POST", f"http://127.0.0.1{CHAT}"), stream=True)
            chunks = response.aiter_bytes()
            await anext(chunks)
        return response, chunks

    closed = []
    monkeypatch.setattr(httpx2.Response, "aiter_bytes", slow_to_close)
    response, _ = asyncio.run(leave_a_stream())
    assert (closed, caplog.text) == ([response], "")


def test_beside_respx():
    url = f"http://127.0.0.1{CHAT}"
    with tap.invocation() as outer, respx.mock() as router:
        router.post(url).respond(json=completion(9))
        httpx.post(url, verify=False)
        with tap.invocation() as inner:
            httpx.post(url, verify=False)
    assert seen(outer.record) == seen(inner.record) == (9, None)


def test_beside_opentelemetry(api):
    api.play(exchange(1), exchange(2))
    spans, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(spans))
    HTTPXClientInstrumentor().instrument(tracer_provider=provider)
    with tap.invocation() as call:
        httpx.post(api.url + CHAT, verify=False)
        HTTPXClientInstrumentor().uninstrument()
        httpx.post(api.url + CHAT, verify=False)
    assert (seen(call.record), len(spans.get_finished_spans())) == ((3, None), 1)


def test_the_manual_lists_every_hook():
    page = (Path(__file__).parents[2] / "docs" / "model-apis.md").read_text(encoding="utf-8")
    table = page.partition("## The hooks")[2].partition("\n## ")[0]
    listed = set()
    for libraries, methods in re.findall(r"^\| (`.*?) \| (.*?) \|", table, re.MULTILINE):
        for library in re.findall("`(.*?)`", libraries):
            listed |= {(library, method) for method in re.findall("`(.*?)`", methods)}
    assert listed == {(library, method) for library, hooks in _hooks.HOOKS.items() for method in hooks}
