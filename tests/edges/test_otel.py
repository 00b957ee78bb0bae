import pytest
from corpus import RECORDINGS, flat
from helpers import tokens
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from turnmeter import InvocationUsage, Meter
from turnmeter.otel import UsageRecorder, span_attributes


def test_span_attributes_count_the_cache_inside_input():
    record = InvocationUsage(
        harness="claude",
        session_id="s",
        invocation_id="i",
        tokens=tokens(1, 9, 20, 300, 0, write_ephemeral_5m=100, write_ephemeral_1h=200),
        cost=0.0,
        tokens_caveat="shared",
        cost_caveat="partial",
        unprompted=True,
        parent_id="p",
        models=[{"model": "m"}],
        agent="a",
        started_at="2026-01-01T00:00:00Z",
        duration=1.5,
        requests=2,
        max_request_input=200,
        service_tier="fast",
    )
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.get_tracer("test").start_span("invoke_agent", attributes=span_attributes(record)).end()
    assert dict(exporter.get_finished_spans()[0].attributes) == {
        "gen_ai.conversation.id": "s",
        "gen_ai.usage.input_tokens": 321,
        "gen_ai.usage.output_tokens": 9,
        "gen_ai.usage.reasoning.output_tokens": 0,
        "gen_ai.usage.cache_read.input_tokens": 20,
        "gen_ai.usage.cache_creation.input_tokens": 300,
        "gen_ai.usage.cache_write.input_tokens": 300,
        "turnmeter.cache_write_5m.input_tokens": 100,
        "turnmeter.cache_write_1h.input_tokens": 200,
        "turnmeter.cost_usd": 0.0,
        "turnmeter.tokens_caveat": "shared",
        "turnmeter.cost_caveat": "partial",
        "turnmeter.harness": "claude",
        "turnmeter.outcome": "completed",
        "turnmeter.invocation_id": "i",
        "turnmeter.parent_id": "p",
        "turnmeter.unprompted": True,
        "gen_ai.agent.name": "a",
        "gen_ai.response.model": "m",
        "turnmeter.started_at": "2026-01-01T00:00:00+00:00",
        "turnmeter.duration": 1.5,
        "turnmeter.requests": 2,
        "turnmeter.max_request_input": 200,
        "turnmeter.service_tier": "fast",
    }


def test_absent_figures_are_left_out():
    assert span_attributes(tokens(1, 2)) == {"gen_ai.usage.input_tokens": 1, "gen_ai.usage.output_tokens": 2}
    assert span_attributes(InvocationUsage(harness="h")) == {"turnmeter.harness": "h", "turnmeter.outcome": "completed"}


def recorded(feed):
    """Each metric's data points, after `feed` has been given a recorder."""
    reader = InMemoryMetricReader()
    feed(UsageRecorder(meter_provider=MeterProvider(metric_readers=[reader])))
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    return {metric.name: metric.data.data_points for metric in scope.metrics}


@pytest.mark.parametrize("name", ["claude/sdk-turns", "codex/app-two-threads", "acp/claude-subagent"])
def test_metrics_sum_to_the_bill_and_hold_no_id(name):
    recording = RECORDINGS[name]

    def feed(recorder):
        meter = Meter(recording.harness, resumed=False, on_usage=recorder)
        for line in recording.lines():
            meter.feed(line)

    def measured(metric, kind):
        points = [point for point in metrics[metric] if kind in point.attributes.values()]
        return sum(point.sum if hasattr(point, "sum") else point.value for point in points)

    def billed(*counts):
        return sum(flat(invocation["billed"])[count] for invocation in recording.invocations for count in counts)

    metrics = recorded(feed)
    assert measured("gen_ai.client.token.usage", "input") == billed("input", "read", "write")
    assert measured("gen_ai.client.token.usage", "output") == billed("output")
    assert [measured("turnmeter.cache.tokens", kind) for kind in ("read", "write")] == [billed("read"), billed("write")]
    assert measured("turnmeter.invocations", recording.harness) == len(recording.invocations)
    costs = [invocation["cost"] or 0 for invocation in recording.invocations]
    assert sum(point.value for point in metrics.get("turnmeter.cost", ())) == pytest.approx(sum(costs))
    names = {name for points in metrics.values() for point in points for name in point.attributes}
    assert not [name for name in names if name.endswith("id")]
    assert ("gen_ai.response.model" in names) == (recording.harness != "codex")


def test_caveats_label_their_own_figure_and_absent_figures_are_not_zeros():
    record = InvocationUsage(harness="h", tokens=tokens(1, 2), tokens_caveat="partial", cost_caveat="counter_reset")
    metrics = recorded(lambda recorder: recorder(record))
    assert metrics.keys() == {"gen_ai.client.token.usage", "turnmeter.invocations"}
    assert metrics["gen_ai.client.token.usage"][0].attributes["turnmeter.tokens_caveat"] == "partial"
    assert metrics["turnmeter.invocations"][0].attributes["turnmeter.cost_caveat"] == "counter_reset"


def test_duration_requests_and_an_unnamed_row():
    rows = [{"model": model, "tokens": tokens(1, 1)} for model in ("m", "")]
    record = InvocationUsage(
        harness="codex", tokens=tokens(2, 2), models=rows, duration=1.5, requests=2, service_tier="flex"
    )
    metrics = recorded(lambda recorder: recorder(record))
    [duration], [requests] = metrics["gen_ai.client.operation.duration"], metrics["turnmeter.requests"]
    assert (duration.sum, requests.value, requests.attributes["turnmeter.service_tier"]) == (1.5, 2, "flex")
    assert {point.attributes.get("gen_ai.response.model") for point in metrics["gen_ai.client.token.usage"]} == {
        "m",
        None,
    }
    assert span_attributes(record)["openai.request.service_tier"] == "flex"


@pytest.mark.parametrize(
    ("harness", "model", "provider"),
    [
        ("claude", "claude-sonnet-4-6", "anthropic"),
        ("claude", "us.anthropic.claude-sonnet-4-6", "aws.bedrock"),
        ("claude", "claude-haiku-4-5@20251001", "gcp.vertex_ai"),
        ("claude", "glm-5.1", None),
        ("codex", "", "openai"),
        ("openhands", "anthropic/claude-sonnet-4-6", "anthropic"),
        ("opencode", "claude-sonnet-4-6", None),
    ],
)
@pytest.mark.parametrize(("outcome", "error"), [("completed", None), ("cancelled", None), ("failed", "_OTHER")])
def test_metrics_have_the_provider_where_it_is_known_and_the_error(harness, model, provider, outcome, error):
    row = {"model": model, "tokens": tokens(1, 1)}
    record = InvocationUsage(harness=harness, outcome=outcome, tokens=tokens(1, 1), models=[row], duration=1)
    metrics = recorded(lambda recorder: recorder(record))
    points = [*metrics["gen_ai.client.token.usage"], *metrics["gen_ai.client.operation.duration"]]
    found = {(point.attributes.get("gen_ai.provider.name"), point.attributes.get("error.type")) for point in points}
    assert found == {(provider, error)}


def test_a_span_has_the_key():
    assert span_attributes(InvocationUsage(harness="h", key="h:1"))["turnmeter.key"] == "h:1"
