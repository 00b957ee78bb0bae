"""Records as OpenTelemetry attributes and metrics. The GenAI conventions count the cache inside input."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from ._extras import needs_extra
from ._values.records import Caveat, InvocationUsage
from ._values.tokens import TokenUsage

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider

__all__ = ["UsageRecorder", "span_attributes"]

_Attributes = dict[str, str | int | float | bool]
_TOKEN_BUCKETS = [4**power for power in range(14)]  # as the conventions advise
_DURATION_BUCKETS = [0.01 * 2**power for power in range(19)]  # theirs, continued to the length of an agent's turn
_PROVIDERS_SPELLINGS = {
    r"bedrock/|([a-z-]+\.)?(anthropic|amazon)\.": "aws.bedrock",
    r"vertex_ai/|claude-.*@\d": "gcp.vertex_ai",
    r"azure/": "azure.ai.openai",
    r"anthropic/": "anthropic",
    r"openai/": "openai",
    r"gemini/": "gcp.gemini",
}
_OWN_MODELS: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "claude": ("anthropic", ("claude",)),
    "codex": ("openai", ("gpt", "codex", "o1", "o3", "o4")),
    "gemini-cli": ("gcp.gen_ai", ("gemini",)),
}


def _present(attributes: Mapping[str, str | int | float | bool | None]) -> _Attributes:
    return {name: value for name, value in attributes.items() if value is not None}


def _of_model(harness: str, model: str) -> _Attributes:
    return _present({"gen_ai.response.model": model or None, "gen_ai.provider.name": _provider(harness, model)})


def _provider(harness: str, model: str) -> str | None:
    """A record names no provider. It is known from a model's spelling, or where a vendor's harness runs its models."""
    for spelling, provider in _PROVIDERS_SPELLINGS.items():
        if re.match(spelling, model):
            return provider
    vendor, families = _OWN_MODELS.get(harness, (None, ()))
    return vendor if not model or model.startswith(families) else None


def _of_provider(usage: InvocationUsage) -> _Attributes:
    """The provider of a figure that is not split by model, if all of the record's models have the same one."""
    models = [row.model for row in usage.models if row.model] or [""]
    providers = {_provider(usage.harness, model) for model in models}
    if len(providers) > 1:
        return {}
    return _present({"gen_ai.provider.name": providers.pop()})


def span_attributes(usage: InvocationUsage | TokenUsage) -> _Attributes:
    """A record, or bare tokens, as span attributes. Absent figures are left out."""
    if isinstance(usage, TokenUsage):
        return _of_tokens(usage)
    attributes = _of_record(usage)
    if usage.tokens:
        attributes = _of_tokens(usage.tokens) | attributes
    return attributes


def _of_record(usage: InvocationUsage) -> _Attributes:
    attributes = _present(
        {
            "gen_ai.conversation.id": usage.session_id,
            "gen_ai.agent.name": usage.agent,
            "turnmeter.harness": usage.harness,
            "turnmeter.outcome": usage.outcome.value,
            "turnmeter.duration": usage.duration,
            "turnmeter.requests": usage.requests,
            "turnmeter.max_request_input": usage.max_request_input,
            "turnmeter.service_tier": usage.service_tier,
            "turnmeter.key": usage.key,
            "turnmeter.invocation_id": usage.invocation_id,
            "turnmeter.parent_id": usage.parent_id,
            "turnmeter.cost_usd": usage.cost,
        }
    )
    if len(usage.models) == 1 and usage.models[0].model:
        attributes["gen_ai.response.model"] = usage.models[0].model
    if usage.started_at:
        attributes["turnmeter.started_at"] = usage.started_at.isoformat()
    if usage.service_tier is not None and usage.harness == "codex":
        attributes["openai.request.service_tier"] = usage.service_tier
    if usage.unprompted:
        attributes["turnmeter.unprompted"] = True
    return attributes | _of_caveat("tokens", usage.tokens_caveat) | _of_caveat("cost", usage.cost_caveat)


def _of_caveat(figure: str, caveat: Caveat | None) -> _Attributes:
    if caveat is None:
        return {}
    return {f"turnmeter.{figure}_caveat": caveat.value}


def _of_tokens(usage: TokenUsage) -> _Attributes:
    attributes = {
        "gen_ai.usage.input_tokens": usage.total_input,
        "gen_ai.usage.output_tokens": usage.output,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
    }
    if cache := usage.cache:
        attributes |= {
            "gen_ai.usage.cache_read.input_tokens": cache.read,
            "gen_ai.usage.cache_creation.input_tokens": cache.write,  # its name in semantic conventions 0.67b2
            "gen_ai.usage.cache_write.input_tokens": cache.write,  # and since
            "turnmeter.cache_write_5m.input_tokens": cache.write_ephemeral_5m,
            "turnmeter.cache_write_1h.input_tokens": cache.write_ephemeral_1h,
        }
    return _present(attributes)


class UsageRecorder:
    """An `on_usage` callback that records token and cost metrics, on the global provider by default."""

    def __init__(self, *, meter_provider: "MeterProvider | None" = None) -> None:
        with needs_extra("otel"):
            from opentelemetry.metrics import get_meter

        meter = get_meter("turnmeter", meter_provider=meter_provider)
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage",
            "{token}",
            "Input and output tokens used",
            explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS,
        )
        self._cache = meter.create_counter("turnmeter.cache.tokens", "{token}", "The cache's part of the input")
        self._cost = meter.create_counter("turnmeter.cost", "USD", "Cost as the harness reported it")
        self._invocations = meter.create_counter("turnmeter.invocations", "{invocation}", "Invocations ended")
        self._requests = meter.create_counter("turnmeter.requests", "{request}", "Billed model requests")
        self._duration = meter.create_histogram(
            "gen_ai.client.operation.duration",
            "s",
            "How long an invocation took, by the harness's clock",
            explicit_bucket_boundaries_advisory=_DURATION_BUCKETS,
        )

    def __call__(self, usage: InvocationUsage) -> None:
        # No ids: each would make a time series of its own.
        common = _present(
            {
                "gen_ai.operation.name": "invoke_agent",
                "gen_ai.agent.name": usage.agent,
                "turnmeter.harness": usage.harness,
                "turnmeter.outcome": usage.outcome.value,
                "turnmeter.service_tier": usage.service_tier,
                "error.type": "_OTHER" if usage.outcome == "failed" else None,  # a record does not say which error
            }
        ) | _of_provider(usage)
        of_tokens = common | _of_caveat("tokens", usage.tokens_caveat)
        of_cost = common | _of_caveat("cost", usage.cost_caveat)
        self._invocations.add(1, of_tokens | of_cost)
        if usage.requests is not None:
            self._requests.add(usage.requests, of_tokens)
        if usage.duration is not None:
            self._duration.record(usage.duration, common)
        self._record_tokens(usage, of_tokens)
        self._record_cost(usage, of_cost)

    def _record_tokens(self, usage: InvocationUsage, attributes: _Attributes) -> None:
        rows = [(_of_model(usage.harness, row.model), row.tokens) for row in usage.models if row.tokens]
        if not rows and usage.tokens:
            rows = [({}, usage.tokens)]
        for of_model, tokens in rows:
            of_row = attributes | of_model
            self._tokens.record(tokens.total_input, {**of_row, "gen_ai.token.type": "input"})
            self._tokens.record(tokens.output, {**of_row, "gen_ai.token.type": "output"})
            if tokens.cache:
                self._cache.add(tokens.cache.read, {**of_row, "turnmeter.cache.type": "read"})
                self._cache.add(tokens.cache.write, {**of_row, "turnmeter.cache.type": "write"})

    def _record_cost(self, usage: InvocationUsage, attributes: _Attributes) -> None:
        rows = [(_of_model(usage.harness, row.model), row.cost) for row in usage.models if row.cost is not None]
        if not rows and usage.cost is not None:
            rows = [({}, usage.cost)]
        for of_model, cost in rows:
            self._cost.add(cost, attributes | of_model)
