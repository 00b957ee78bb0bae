"""What a model API's response, or the events of its stream so far, said of its usage. Each API is told by its shape."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from .._values.tokens import TokenUsage
from ..apis import anthropic, bedrock, gemini, openai
from ..kit import (
    Fields,
    as_cost,
    dig,
    disjoint_tokens,
    fields,
    has_unknown_count,
    items,
    knows,
    read_counts,
    readable,
    text,
)

_BEDROCK_COUNTS = {  # as the last event of InvokeModel's stream names them, and as its headers do
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}


class Part(NamedTuple):
    """What one model was billed for a request. The tokens are `None` where nothing readable was reported."""

    model: str | None
    tokens: TokenUsage | None
    cost: float | None = None


class Report(NamedTuple):
    """What a request has shown so far. Unless it `is_final`, it is a lower bound."""

    parts: list[Part]
    tier: str | None
    region: str | None
    searches: int
    is_final: bool
    has_unknown_count: bool

    @property
    def has_figures(self) -> bool:
        return any(part.tokens for part in self.parts)


class Answer:
    """Gathers what the events of one response say. Its usage is final only once the model has stopped."""

    def __init__(self, model_in_the_path: str | None) -> None:
        self._model_in_the_path = model_in_the_path
        self._model: str | None = None
        self._tier: str | None = None
        self._region: str | None = None
        self._searches = 0
        self._has_stopped = False  # The model has said why it stopped.
        self._has_unread_work = False
        self._usage: Fields = {}
        self._normalize: Callable[[object], TokenUsage | None] = openai.normalize
        self._bedrock_counts: Fields = {}  # They stand in for a model whose own usage cannot be read.

    @property
    def is_final(self) -> bool:
        if self._usage:
            return self._has_stopped
        return bool(self._bedrock_counts)

    def read_headers(self, headers: Mapping[str, str]) -> None:
        counts = {name: headers.get(header, "") for name, header in _BEDROCK_COUNTS.items()}
        self._tier = headers.get("x-amzn-bedrock-service-tier")
        self._bedrock_counts = {name: int(count) for name, count in counts.items() if count.isdecimal()}

    def read(self, event: Fields) -> None:
        if counts := dig(event, "amazon-bedrock-invocationMetrics"):
            self._bedrock_counts = counts
        kind, names = str(event.get("type")), event.keys()
        if kind == "message_start":
            self._read_anthropic(dig(event, "message"))
        elif kind in ("message", "message_delta"):
            self._read_anthropic(event)
        elif kind.startswith("response."):
            self._read_response(dig(event, "response"))
        elif names & {"usageMetadata", "candidates"}:
            self._read_gemini(event)
        elif "choices" in names:
            self._read_chat(event)
        elif "object" in names:
            self._read_response(event)
        elif "stopReason" in names or "inputTokens" in dig(event, "usage"):
            self._read_converse(event)
        elif names >= {"done", "model"} or "prompt_eval_count" in names:
            self._read_ollama(event)

    def report(self) -> Report:
        model = self._model_in_the_path or self._model
        parts = readable(self._parts, model)
        if parts:
            is_unfamiliar = has_unknown_count(self._normalize, self._usage)
        else:
            is_unfamiliar = False
            parts = [Part(model, readable(_counted_by_bedrock, self._bedrock_counts))]
        is_whole = self.is_final and not self._has_unread_work
        return Report(parts, self._tier, self._region, self._searches, is_whole, is_unfamiliar)

    def _parts(self, model: str | None) -> list[Part]:
        if not self._usage:
            return []
        parts = [Part(model, self._normalize(self._usage), _cost_by_openrouter(self._usage))]
        for other_model, tokens in anthropic.outside_the_top_level(self._usage.get("iterations")):
            parts.append(Part(other_model or model, tokens))
        return parts

    def _take(self, normalize: Callable[[object], TokenUsage | None], model: object, usage: object) -> None:
        """What an event leaves out stays as the earlier ones had it."""
        self._normalize = normalize
        self._model = text(model) or self._model
        self._usage = fields(usage) or self._usage

    def _read_anthropic(self, body: Fields) -> None:
        usage = anthropic.after_delta(self._usage, body.get("usage"))
        self._take(_anthropic_top_level, body.get("model"), usage)
        stop_reason = body.get("stop_reason") or dig(body, "delta").get("stop_reason")
        if stop_reason and body.get("usage"):
            self._has_stopped = True
        if usage.get("speed") == "fast":
            self._tier = "fast"
        elif not self._tier:  # Bedrock names its own tier in a header.
            self._tier = text(usage.get("service_tier"))
        self._region = text(usage.get("inference_geo"))
        self._searches = dig(usage, "server_tool_use").get("web_search_requests") or 0

    def _read_chat(self, body: Fields) -> None:
        usage = body.get("usage") or dig(body, "x_groq", "usage")
        self._take(openai.normalize, body.get("model"), usage)
        self._tier = text(body.get("service_tier")) or self._tier
        if body.get("object") == "chat.completion":  # This is a whole response, and no chunk of a stream.
            self._has_stopped = True
        for choice in map(fields, items(body["choices"])):
            if choice.get("finish_reason"):
                self._has_stopped = True

    def _read_response(self, body: Fields) -> None:
        """An object of the Responses API, or a list of embeddings."""
        usage = dig(body, "usage")
        if usage and body.get("object") == "list":
            usage = {"completion_tokens": 0, **usage}
        self._take(openai.normalize, body.get("model"), usage)
        self._tier = text(body.get("service_tier")) or self._tier
        if usage:
            self._has_stopped = body.get("status") not in ("queued", "in_progress")
            output = [*map(fields, items(body.get("output")))]
            self._searches = sum(map(_is_a_billed_search, output))
            # Another model draws an image, and its tokens are outside `usage`.
            self._has_unread_work = any(item.get("type") == "image_generation_call" for item in output)

    def _read_gemini(self, body: Fields) -> None:
        self._take(gemini.normalize, body.get("modelVersion"), body.get("usageMetadata"))
        self._tier = _gemini_tier(self._usage)
        if dig(body, "promptFeedback").get("blockReason"):
            self._has_stopped = True
        for candidate in map(fields, items(body.get("candidates"))):
            if candidate.get("finishReason"):
                self._has_stopped = True
            self._searches = max(self._searches, _gemini_searches(candidate, self._model))

    def _read_converse(self, body: Fields) -> None:
        self._take(bedrock.normalize, None, body.get("usage"))
        self._has_stopped = bool(self._usage)
        self._tier = text(dig(body, "serviceTier").get("type")) or self._tier

    def _read_ollama(self, body: Fields) -> None:
        usage = None
        if "embeddings" in body:
            usage = {"prompt_tokens": body.get("prompt_eval_count"), "completion_tokens": 0}
        elif body.get("done"):
            usage = {"prompt_tokens": body.get("prompt_eval_count"), "completion_tokens": body.get("eval_count")}
        self._take(openai.normalize, body.get("model"), usage)
        self._has_stopped = bool(usage)


@knows(*anthropic.COUNTS)
def _anthropic_top_level(usage: object) -> TokenUsage:
    return anthropic.top_level(usage)


def _is_a_billed_search(item: Fields) -> bool:
    """To open a page, or to look in one, is a `web_search_call` too, and has no fee."""
    action = dig(item, "action").get("type", "search")
    return item.get("type") == "web_search_call" and action == "search"


def _gemini_tier(usage: Fields) -> str | None:
    """The Gemini API has `serviceTier`, and Vertex a `trafficType` such as `ON_DEMAND_FLEX`."""
    named = text(usage.get("serviceTier") or usage.get("trafficType"))
    if not named:
        return None
    tier = named.lower()
    if tier == "on_demand" or tier.endswith("unspecified"):
        return None
    return tier.removeprefix("on_demand_")


def _gemini_searches(candidate: Fields, model: str | None) -> int:
    """Gemini 3 bills each distinct query, and Gemini 2 bills a grounded request once."""
    queries = {query for query in items(dig(candidate, "groundingMetadata").get("webSearchQueries")) if query}
    if "gemini-2" in (model or ""):
        return min(len(queries), 1)
    return len(queries)


def _counted_by_bedrock(counts: Fields) -> TokenUsage:
    return disjoint_tokens(*read_counts(counts, tuple(_BEDROCK_COUNTS), required=2))


def _cost_by_openrouter(usage: Fields) -> float | None:
    """With the caller's own key, `cost` is only the fee. Without `is_byok`, a `cost` is in nobody knows what unit."""
    if "is_byok" not in usage:
        return None
    cost = as_cost(usage.get("cost"))
    if cost is None or not usage["is_byok"]:
        return cost
    upstream = as_cost(dig(usage, "cost_details").get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream
