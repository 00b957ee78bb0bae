"""Which entry of the table prices a name, at which tier and time, and when that is only a guess."""

import json
from datetime import date, time
from decimal import Decimal
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import genai_prices
import pytest
from genai_prices.types import (
    ClauseStartsWith,
    ConditionalPrice,
    ModelPrice,
    PriceVariant,
    StartDateConstraint,
    TimeOfDateConstraint,
)
from helpers import spend, stored, tokens
from hypothesis import given
from hypothesis import strategies as st
from price_tables import list_model, per_million, with_entry

from turnmeter import InvocationUsage, SessionAccount
from turnmeter.prices import CostEstimate, Prices

MADE_UP = "gpt-99"
MILLION = tokens(1_000_000, 0)


def record_of(model, usage=MILLION, **more):
    return InvocationUsage(harness="x", tokens=usage, models=[{"model": model, "tokens": usage}], **more)


def charge(model, usage=MILLION, **more):
    found = Prices().charge(record_of(model, usage, **more))
    return found and (found.low, found.high, found.caveat)


def listed(model, seller, input=10_000, output=1000, tier=None):
    usage, context = genai_prices.Usage(input_tokens=input, output_tokens=output), tier and {"service_tier": tier}
    return float(genai_prices.calc_price(usage, model, provider_id=seller, price_context=context).total_price)


@pytest.mark.parametrize(
    ("name", "seller", "model", "caveat"),
    [
        ("claude-sonnet-4-20250514", "anthropic", "claude-sonnet-4", None),
        ("claude-3-5-sonnet-latest", "anthropic", "claude-3-5-sonnet", None),
        ("claude-opus-4-1@20250805", "google", "claude-opus-4-1", None),
        ("vertex_ai/claude-sonnet-4-5@20250929", "google", "claude-sonnet-4-5", None),
        ("bedrock/us.anthropic.claude-opus-4-6-v1[1m]", "aws", "us.anthropic.claude-opus-4-6", None),
        ("arn:aws:bedrock:us-east-1:0:x/us.anthropic.claude-opus-4-6-v1", "aws", "us.anthropic.claude-opus-4-6", None),
        ("openai.gpt-5.5", "aws", "openai.gpt-5.5", None),
        ("azure/gpt-5.4", "azure", "gpt-5.4", None),
        ("github_copilot/claude-sonnet-4.6", "github-copilot", "claude-sonnet-4.6", None),
        ("openrouter/anthropic/claude-sonnet-4.5", "openrouter", "anthropic/claude-sonnet-4.5", None),
        ("accounts/fireworks/models/gpt-oss-120b", "fireworks", "accounts/fireworks/models/gpt-oss-120b", None),
        ("models/gemini-2.5-flash", "google", "gemini-2.5-flash", None),
        ("gemini-3.1-pro-preview-customtools", "google", "gemini-3.1-pro-preview", None),
        ("anthropic:claude-sonnet-4-6", "anthropic", "claude-sonnet-4-6", None),
        ("openai:o3", "openai", "o3", None),
        ("google_genai:gemini-2.5-flash", "google", "gemini-2.5-flash", None),
        ("bedrock_converse:us.amazon.nova-pro-v1:0", "aws", "us.amazon.nova-pro-v1:0", None),
        ("bedrock/converse/eu.anthropic.claude-opus-4-6-v1", "aws", "eu.anthropic.claude-opus-4-6", None),
        ("openai/responses/gpt-5.5", "openai", "gpt-5.5", None),
        ("publishers/google/models/gemini-2.5-flash", "google", "gemini-2.5-flash", None),
        ("google-vertex-anthropic/claude-sonnet-4-6@default", "google", "claude-sonnet-4-6", None),
        ("azure_ai/claude-sonnet-4-6", "anthropic", "claude-sonnet-4-6", None),
        ("groq/openai/gpt-oss-120b", "groq", "openai/gpt-oss-120b", None),
        # The price is another region's or another seller's.
        ("us-gov.anthropic.claude-sonnet-4-6", "aws", "us.anthropic.claude-sonnet-4-6", "approximate"),
        ("eu.amazon.nova-pro-v1:0", "aws", "us.amazon.nova-pro-v1:0", "approximate"),
        ("azure_ai/grok-3-mini", "x-ai", "grok-3-mini", "approximate"),
        ("openai/gpt-oss-120b", "openai", "gpt-oss-120b", "approximate"),
        ("vertex_ai/gemma-4-26b-a4b-it", "google", "gemma-4-26b-a4b-it", "approximate"),
        # The seller is not known.
        ("my-gateway/claude-sonnet-4-6", "anthropic", "claude-sonnet-4-6", "approximate"),
        ("my-openai-proxy/gpt-5.4", "openai", "gpt-5.4", "approximate"),
        ("groq/claude-sonnet-4-6", "anthropic", "claude-sonnet-4-6", "approximate"),
        ("bedrock/eu-west-1/us.anthropic.claude-opus-4-6-v1", "aws", "us.anthropic.claude-opus-4-6", "approximate"),
        # The entry is a namesake's, or has rates that cannot be applied.
        ("claude-opus-4-10", "anthropic", "claude-opus-4-1", "approximate"),
        ("claude-sonnet-4-6-turbo-20270101", "anthropic", "claude-sonnet-4-6", "approximate"),
        ("gemini-3-pro-image", "google", "gemini-3-pro-image", "approximate"),
        ("gpt-audio", "openai", "gpt-audio", "approximate"),
    ],
)
def test_the_name_tells_the_seller_and_the_model(name, seller, model, caveat):
    right = pytest.approx(listed(model, seller))
    assert charge(name, tokens(10_000, 1000)) == (right, right, caveat)


@pytest.mark.parametrize(
    "name",
    [
        "ollama/deepseek-r1:8b",
        "ollama:deepseek-r1",
        "deepseek-r1:14b",
        "hosted_vllm/gpt-oss-120b",
        "lm_studio/openai/gpt-oss-20b",
    ],
)
def test_a_local_model_has_no_list_price(name):
    assert charge(name) is None
    assert Prices({name: {"input": 0, "output": 0}}).charge(record_of(name)) == CostEstimate(low=0, high=0)


@pytest.mark.parametrize("name", ["/", "@", ".", "a/", "[1m]", "models/", "-latest", "\0/\n", "x" * 10_000])
def test_any_text_is_a_name(name):
    assert charge(name) is None


@pytest.mark.parametrize(
    ("own", "name", "holds"),
    [
        ("claude-opus-4-6", "us.anthropic.claude-opus-4-6-v1", True),
        ("claude-opus-4-6", "bedrock/converse/us.anthropic.claude-opus-4-6-v1[1m]", True),
        ("claude-opus-4-6", "arn:aws:bedrock:us-east-1:0:x/us.anthropic.claude-opus-4-6-v1", True),
        ("claude-opus-4-6", "anthropic:claude-opus-4-6", True),
        ("claude-opus-4-6", "claude-opus-4-6@default", True),
        ("claude-opus-4-6", "claude-opus-4-6-latest", True),
        ("gpt-oss-120b", "openai.gpt-oss-120b-1:0", True),
        ("us.anthropic.claude-opus-4-6-v1", "bedrock/us.anthropic.claude-opus-4-6-v1", True),
        ("us.anthropic.claude-opus-4-6-v1", "amazon-bedrock/us.anthropic.claude-opus-4-6-v1", True),
        ("bedrock/eu-west-1/openai.gpt-5.5", "bedrock/us-east-1/openai.gpt-5.5", False),
        ("gemini/gemini-2.5-flash", "models/gemini-2.5-flash", True),
        ("azure/gpt-5.5", "gpt-5.5", True),
        ("azure/gpt-5.5", "openai.gpt-5.5", False),
        ("claude-haiku-4-5@20251001", "us.anthropic.claude-haiku-4-5-20251001-v1:0", False),
        ("claude-3-5-sonnet-20240620", "claude-3-5-sonnet-latest", False),
        ("deepseek-v3", "deepseek-v4", False),
        ("instruct", "mistral:instruct", False),
    ],
)
def test_own_rates_hold_under_each_spelling_that_gives_no_other_seller_or_date(own, name, holds):
    found = Prices({own: {"input": 777, "output": 0}}).charge(record_of(name))
    assert (found == CostEstimate(low=777, high=777)) is holds


def test_searches_are_a_range_where_the_models_fees_differ():
    account = SessionAccount("x")
    account.describe(web_searches=100)
    list_model(MADE_UP, ModelPrice(input_mtok=Decimal(1), web_searches_kcount=Decimal(35)))
    account.add(MILLION, model=MADE_UP)
    account.add(MILLION, model="gpt-4.1")  # $2, and $10 for a thousand searches
    assert Prices().charge(account.end()) == CostEstimate(low=1 + 2 + 1, high=1 + 2 + 3.5)


def test_groqs_on_demand_is_the_standard_tier():
    list_model(MADE_UP, per_million(input=1))
    account = SessionAccount("x")
    account.add(MILLION, model=MADE_UP, service_tier="on_demand")
    assert Prices().charge(account.end()) == CostEstimate(low=1, high=1)


def test_a_refreshed_table_is_in_force_at_once_also_for_a_name_that_was_missed():
    prices, record = Prices(), record_of(MADE_UP)
    assert prices.charge(record) is None
    for rate in (10, 20):
        list_model(MADE_UP, per_million(input=rate))
        assert prices.charge(record) == CostEstimate(low=rate, high=rate)


def test_a_service_gets_new_prices_from_the_tables_own_updater(tmp_path):
    entry = {"id": MADE_UP, "match": {"equals": MADE_UP}, "prices": {"input_mtok": 7}}
    seller = {"id": "openai", "name": "", "api_pattern": "x", "model_match": {"starts_with": "gpt"}, "models": [entry]}
    (tmp_path / "prices.json").write_text(json.dumps([seller]))
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        Thread(target=server.handle_request, daemon=True).start()
        assert charge(MADE_UP) is None
        with genai_prices.UpdatePrices(url=f"http://127.0.0.1:{server.server_port}/prices.json") as updater:
            updater.wait(timeout=30)
            assert charge(MADE_UP) == (7, 7, None)


def test_an_entry_that_matches_by_its_start_is_known_only_for_editions_of_its_model():
    list_model(MADE_UP, per_million(input=1), match=ClauseStartsWith(MADE_UP))
    editions = ["", "-2027-01-02", "-preview-05-06", "-001", "-latest"]
    assert {charge(MADE_UP + ending) for ending in editions} == {(1, 1, None)}
    assert {charge(MADE_UP + ending) for ending in ("-mini", ".1", "o", ":free")} == {(1, 1, "approximate")}


@pytest.mark.parametrize(
    ("fee", "caveat"),
    [
        *((fee, "approximate") for fee in ("output_audio_mtok", "requests_kcount", "audio_hours")),
        *((fee, None) for fee in ("input_audio_mtok", "storage_searches_kcount")),
    ],
)
def test_a_rate_that_cannot_be_applied(fee, caveat):
    list_model(MADE_UP, ModelPrice(input_mtok=Decimal(1), **{fee: Decimal(5)}))
    assert charge(MADE_UP) == (1, 1, caveat)


def test_a_missing_one_hour_rate_matters_only_beside_a_rate_for_other_writes():
    for_an_hour = tokens(0, 0, 0, 1_000_000, write_ephemeral_1h=1_000_000)
    list_model(MADE_UP, per_million(input=1))
    assert charge(MADE_UP, for_an_hour) == (1, 1, None)
    list_model(MADE_UP, per_million(input=1, cache_write=2))
    assert charge(MADE_UP, for_an_hour) == (2, 2, "approximate")
    assert charge(MADE_UP, tokens(0, 0, 0, 1_000_000)) == (2, 2, None)


@pytest.mark.parametrize("key", ["speed", "service_tier", "processing"])
def test_a_tier_is_found_under_any_key_from_its_first_day_and_at_its_own_seller(key):
    tier = PriceVariant({key: "quick"}, per_million(input=3), StartDateConstraint(date(2026, 6, 1)))
    list_model(MADE_UP, per_million(input=1), price_variants=[tier])
    assert charge(MADE_UP, service_tier="quick") == (3, 3, None)
    assert charge(MADE_UP, service_tier="quick", started_at="2026-05-31T00:00:00Z") == (1, 1, "approximate")
    assert charge(f"azure/{MADE_UP}", service_tier="quick") == (1, 1, "approximate")


@pytest.mark.parametrize(
    ("started_at", "duration", "low", "high"),
    [
        ("2026-06-02T00:30:00Z", 60, 2, 2),
        ("2026-06-02T01:30:00Z", None, 4, 4),
        ("2026-06-02T00:59:00Z", 120, 2, 4),
        ("2026-06-01T16:30:00-08:00", 5 * 3600, 2, 4),  # The dear hours lie between its start and its end.
        ("2026-05-31T23:59:00Z", 120, 1, 2),
        ("2026-06-02T00:30:00Z", 1e300, 2, 2),
        (None, None, 2, 4),
    ],
)
def test_an_unknown_hour_is_a_range(started_at, duration, low, high):
    by_time = [
        ConditionalPrice(prices=per_million(input=1)),
        ConditionalPrice(StartDateConstraint(date(2026, 6, 1)), prices=per_million(input=2)),
        ConditionalPrice(TimeOfDateConstraint(time(1), time(4)), prices=per_million(input=4)),
    ]
    list_model(MADE_UP, by_time)
    assert charge(MADE_UP, started_at=started_at, duration=duration) == (low, high, None)


REQUESTS = st.tuples(st.integers(1, 600_000), st.sampled_from(["default", "priority", "flex"]), st.booleans())


@given(st.lists(REQUESTS, min_size=1))
@pytest.mark.parametrize("model", ["gpt-5.4", "gpt-5.5"])
def test_an_invocation_costs_what_the_table_says_of_its_requests_one_by_one(model, requests):
    whole = SessionAccount("x")
    for size, tier, is_a_subagents in requests:
        account = SessionAccount("x") if is_a_subagents else whole
        account.add(tokens(size, 100), model=model, service_tier=tier)
        if is_a_subagents:
            whole.absorb(account.end())
    right = pytest.approx(sum(listed(model, "openai", size, 100, tier) for size, tier, _ in requests))
    record = whole.end()
    for found in (Prices().charge(record), Prices().estimate(record, model=model)):
        assert (found.low, found.high, found.caveat) == (right, right, None)


def test_tokens_of_two_tiers_are_an_approximate_range_where_the_model_has_both():
    list_model(MADE_UP, per_million(input=1), price_variants=[PriceVariant({"speed": "fast"}, per_million(input=3))])
    account = SessionAccount("x")
    for model, tier in [(MADE_UP, "fast"), ("claude-haiku-4-5", "standard")]:
        account.add_sum(MILLION, model=model)
        account.describe(service_tier=tier)
    assert [line.charge for line in Prices().lines(account.end())] == [
        CostEstimate(low=1, high=3, caveat="approximate"),
        CostEstimate(low=1, high=1),
    ]
    assert charge(MADE_UP, service_tier="mixed") == (1, 1, "approximate")


@pytest.mark.parametrize(("tier", "caveat"), [("fast", None), ("priority", "approximate")])
def test_only_fast_mode_is_known_to_leave_another_models_price_alone(tier, caveat):
    list_model(MADE_UP, per_million(input=1), price_variants=[PriceVariant({"speed": tier}, per_million(input=3))])
    rows = [{"model": model, "tokens": MILLION} for model in (MADE_UP, "claude-haiku-4-5")]
    found = Prices().charge(InvocationUsage(harness="x", tokens=MILLION + MILLION, models=rows, service_tier=tier))
    assert (found.low, found.caveat) == (4, caveat)


def test_groups_that_do_not_add_up_to_their_row_are_not_priced():
    group = {"tokens": tokens(5, 0), "min_input": 5, "max_input": 5}
    row = {"model": "claude-haiku-4-5", "tokens": MILLION, "groups": [group]}
    assert Prices().charge(InvocationUsage(harness="x", tokens=MILLION, models=[row])).low == 1


def test_own_rates_hold_in_any_region():
    prices = Prices({"claude-haiku-4-5": {"input": 2, "output": 0}})
    assert prices.charge(record_of("claude-haiku-4-5", inference_geo="us")) == CostEstimate(low=2, high=2)


def test_the_command_downloads_prices_only_when_it_is_asked_to(run, monkeypatch):
    monkeypatch.setattr(genai_prices.UpdatePrices, "fetch", lambda _: with_entry(MADE_UP, per_million(input=7)))
    records = stored(spend(1_000_000, MADE_UP))
    advice = f"No price for {MADE_UP}: try today's list with --online, or give one with --rates."
    assert advice in " ".join(run(records)[1].split())
    status, out, err = run("--online", records)
    assert (status, "$7.00" in out, "No price" in out, err) == (0, True, False, "")


def test_the_command_goes_on_if_the_download_fails(run, monkeypatch):
    def fail(_):
        raise ConnectionError("no route")

    monkeypatch.setattr(genai_prices.UpdatePrices, "fetch", fail)
    status, out, err = run("--online", stored(spend(1_000_000, "claude-haiku-4-5")))
    assert (status, "$1.00" in out) == (0, True)
    assert "could not download prices, so the installed ones are used (ConnectionError: no route)" in err
