"""What the tap reads in each API's responses."""

import httpx2
import pytest
from exchanges import SCENARIOS, ask, assert_is_the_bill, body_of, completion, open_stream, post, seen

from turnmeter import tap


def replay(exchange, size):
    body = body_of(exchange)

    def pieces():
        yield from (body[at : at + size] for at in range(0, len(body), size))
        if exchange["ending"] in ("cut", "stall"):
            raise httpx2.ReadError("cut")

    def respond(request):
        if exchange["ending"] == "reset":
            raise httpx2.ReadError("reset")
        return httpx2.Response(exchange["status"], headers=exchange["headers"], content=pieces())

    client = httpx2.Client(transport=httpx2.MockTransport(respond))
    request = client.build_request("POST", f"http://127.0.0.1{exchange['path']}", json=exchange["request"])
    try:
        assert client.send(request, stream=exchange["stream"]).read() == body
    except httpx2.ReadError:
        assert exchange["ending"] != "whole"


@pytest.mark.parametrize("size", [1, 7, 10**6])
@pytest.mark.parametrize("name", SCENARIOS)
def test_a_recorded_exchange_gives_its_bill_in_pieces_of_any_size(name, size):
    with tap.invocation() as call:
        for exchange in SCENARIOS[name]["exchanges"]:
            replay(exchange, size)
    assert_is_the_bill(call.record, SCENARIOS[name])


def record_of(reply, **options):
    with tap.invocation() as call:
        post(reply, **options)
    return call.record


def message(**usage):
    usage = {"input_tokens": 9, "output_tokens": 1, **usage}
    return {"type": "message", "model": "claude-opus-4-6", "stop_reason": "end_turn", "usage": usage}


def response(*output, **more):
    usage = {"input_tokens": 9, "output_tokens": 1}
    return {"object": "response", "model": "gpt-5.5", "status": "completed", "usage": usage, "output": output, **more}


def generated(model="gemini-3.1-pro-preview", queries=(), **usage):
    candidate = {"finishReason": "STOP", "groundingMetadata": {"webSearchQueries": queries}}
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 1, **usage}
    return {"candidates": [candidate], "modelVersion": model, "usageMetadata": usage}


def search(action):
    return {"type": "web_search_call", "action": {"type": action}}


CONVERSED = {"stopReason": "end_turn", "usage": {"inputTokens": 9, "outputTokens": 1}}


@pytest.mark.parametrize(
    ("reply", "terms"),
    [
        (message(speed="fast", service_tier="standard"), {"service_tier": "fast"}),
        (message(inference_geo="us"), {"inference_geo": "us"}),
        (response(service_tier="priority"), {"service_tier": "priority"}),
        (response(search("search"), search("open_page"), search("search")), {"web_searches": 2}),
        (generated(serviceTier="flex"), {"service_tier": "flex"}),
        (generated(trafficType="ON_DEMAND_PRIORITY"), {"service_tier": "priority"}),
        (generated(trafficType="ON_DEMAND"), {}),
        (generated(queries=["a", "b", "a", ""]), {"web_searches": 2}),
        (generated("gemini-2.5-flash", queries=["a", "b"]), {"web_searches": 1}),
        (CONVERSED | {"serviceTier": {"type": "flex"}}, {"service_tier": "flex"}),
    ],
)
def test_what_the_price_depends_on_is_passed_on(reply, terms):
    record = record_of(reply)
    passed_on = {name: getattr(record, name) for name in ("service_tier", "inference_geo", "web_searches")}
    assert passed_on == dict.fromkeys(passed_on) | terms
    assert seen(record) == (9, None)


def test_bedrock_names_a_tier_in_a_header():
    headers = {"x-amzn-bedrock-service-tier": "priority"}
    record = record_of(message(service_tier="standard"), path="/model/us.anthropic.x/invoke", headers=headers)
    assert (record.service_tier, record.models[0].model) == ("priority", "us.anthropic.x")


@pytest.mark.parametrize(
    "reply",
    [
        {"object": "list", "model": "m", "usage": {"prompt_tokens": 9, "total_tokens": 9}},
        {"model": "m", "embeddings": [[0.5]], "prompt_eval_count": 9},
        {"choices": [{"finish_reason": "stop"}], "x_groq": {"usage": {"prompt_tokens": 9, "completion_tokens": 1}}},
        {"promptFeedback": {"blockReason": "SAFETY"}, "usageMetadata": {"promptTokenCount": 9}},
        [generated(candidatesTokenCount=0), generated()],
    ],
)
def test_other_shapes_are_exact(reply):
    assert seen(record_of(reply)) == (9, None)


def test_openrouters_cost_with_the_callers_own_key_is_its_fee_and_the_providers_bill():
    reply = completion(9)
    reply["usage"] |= {"is_byok": True, "cost": 0.05, "cost_details": {"upstream_inference_cost": 1.0}}
    assert record_of(reply).cost == 1.05


@pytest.mark.parametrize(
    "reply",
    [message(dream_tokens=5), generated(dreamTokenCount=5), response(usage={**message()["usage"], "x_tokens": 5})],
)
def test_an_unknown_count_makes_the_tokens_approximate(reply):
    assert seen(record_of(reply)) == (9, "approximate")


@pytest.mark.parametrize(
    "reply",
    [
        *("text", [1], {}, {"choices": 7, "usage": 7}, message(input_tokens=-1), message(input_tokens="many")),
        response(status="queued", usage=None),
        {"id": "c", "finish_reason": "COMPLETE", "usage": {"billed_units": {"input_tokens": 9}}},
    ],
)
def test_a_response_that_cannot_be_read_leaves_the_rest_as_a_lower_bound(reply):
    with tap.invocation() as call:
        ask(2)
        assert post(reply).json() == post(reply, path="/elsewhere").json()
    assert seen(call.record) == (2, "partial")


def test_an_image_that_a_tool_drew_is_outside_the_usage():
    assert seen(record_of(response({"type": "image_generation_call"}))) == (9, "partial")


def test_a_models_text_is_not_taken_for_usage():
    quoted = '"usage": {"prompt_tokens": 500, "completion_tokens": 1}'
    with tap.invocation() as call:
        open_stream({"choices": [{"delta": {"content": quoted}}]}, completion(9)).read()
    assert seen(call.record) == (9, None)


@pytest.mark.parametrize(
    ("path", "body", "counts"),
    [
        ("/v1/messages", {"model": "m", "messages": []}, True),
        ("/gateway/think", {"model": "m", "prompt": "hi"}, True),
        ("/v1/messages/count_tokens", {"model": "m", "messages": []}, False),
        ("/v1/messages", {"to": "ann", "text": "hi"}, False),
        ("/v1/conversations", {"items": []}, False),
        ("/surveys/7/responses", {"text": "hi"}, False),
        ("/cars", {"model": "estate"}, False),
    ],
)
def test_which_requests_are_a_models(path, body, counts):
    with tap.invocation() as call:
        ask(1)
        post(completion(2), path=path, json=body)
    assert seen(call.record) == (3 if counts else 1, None)
