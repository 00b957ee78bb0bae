"""The requests that a source showed one by one, and their service tiers.

They never make a figure, since a running total may hold more than they show. They tell what a sum cannot: how many
requests there were, and each one's size and tier, by which it is priced. A record has them in a few groups, so that
its size does not grow with their number.

What a model's row holds beyond its requests is the row's *rest*. It is unshown requests, or the output of requests
that a stream showed with a placeholder. The rest is one more group, with the widest bounds that may be true of it.
"""

from bisect import bisect_left
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, replace

from .._values.records import MIXED_TIERS, NO_MODEL, RequestGroup
from .._values.tokens import LARGEST, NO_CACHE, NO_TOKENS, TokenUsage, sum_tokens
from .steps import token_steps

_STANDARD_TIERS = (None, "", "standard", "default", "auto", "on_demand")  # The last is Groq's.
# The inputs above which some list price rises. Where one is missing here, its price is a range, and still true.
_PRICE_STEPS = (100_000, 128_000, 199_999, 200_000, 256_000, 272_000, 512_000, 524_288)


@dataclass(slots=True)
class Part:
    """One request, or the sum of several."""

    model: str
    tokens: TokenUsage
    tier: str | None  # `None` is the invocation's.
    min_input: int
    max_input: int
    is_absorbed: bool = False  # A subagent's requests tell nothing about the rest of its parent's row.


class ShownRequests:
    last_tier: str | None = None
    """The last tier of the invocation or of its own requests that is not the standard one."""
    _has_other_tiers = False  # Some tier is not the standard one, be it only a subagent's.
    _count = 0
    _input = 0
    _largest = 0
    _named = 0  # `name_unnamed` has been over this many of the requests.
    _summed = 0  # `_sums` holds this many of the requests.
    _sums: Collection[Part] = ()
    _described: frozenset[str] = frozenset()  # The tiers that were given for the invocation as a whole.

    def __init__(self) -> None:
        self.positions: dict[Hashable, int] = {}
        self._requests: list[Part] = []

    # Keeping

    def put(self, key: Hashable, model: str, tokens: TokenUsage | None, tier: str | None) -> None:
        """Keep one request, in place of an earlier copy."""
        size = tokens.total_input if tokens else 0
        request = Part(model, tokens or NO_TOKENS, tier, size, size)
        position = self.positions.setdefault(key, len(self._requests))
        if position == len(self._requests):
            self._requests.append(request)
        else:
            earlier_size = self._requests[position].max_input
            self.tally(-bool(earlier_size), -earlier_size, 0)
            self._replace(position, request)
        self.tally(bool(size), size, size)
        if tier not in _STANDARD_TIERS:
            self.last_tier = tier
            self._has_other_tiers = True

    def absorb(self, model: str, group: RequestGroup) -> None:
        """Keep a group of a subagent's requests. They have their own tier, and never the invocation's."""
        tier = group.service_tier or "standard"
        self._requests.append(Part(model, group.tokens, tier, group.min_input, group.max_input, is_absorbed=True))
        self._has_other_tiers |= tier not in _STANDARD_TIERS

    def tally(self, count: int, input: int, largest: int) -> None:
        self._count += count
        self._input += input
        if largest > self._largest:
            self._largest = largest

    def describe_tier(self, tier: str) -> None:
        """Give the tier of the requests that name none."""
        if tier in _STANDARD_TIERS:
            tier = "standard"
        else:
            self.last_tier = tier
            self._has_other_tiers = True
        self._described |= {tier}

    def name(self, key: Hashable, model: str) -> None:
        if key in self.positions:
            position = self.positions[key]
            self._replace(position, replace(self._requests[position], model=model))

    def name_unnamed(self, model: str) -> None:
        for position in range(self._named, len(self._requests)):
            request = self._requests[position]
            if request.model == NO_MODEL:
                self._forget_sums_from(position)
                request.model = model
        self._named = len(self._requests)

    def _replace(self, position: int, request: Part) -> None:
        if position < self._summed and request != self._requests[position]:
            self._forget_sums_from(position)
        self._requests[position] = request

    def _forget_sums_from(self, position: int) -> None:
        if position < self._summed:
            self._sums = ()
            self._summed = 0

    # Reading

    def sizes(self, tokens: TokenUsage | None) -> tuple[int | None, int | None]:
        """How many requests `tokens` counts, if each was shown, and a bound on the input of any one."""
        if tokens is None or not self._count:
            return None, None
        unshown = tokens.total_input - self._input
        if unshown < 0:
            return None, None
        if unshown:
            return None, min(max(self._largest, unshown), LARGEST)
        return self._count, min(self._largest, LARGEST)

    def needs_groups(self) -> bool:
        """Whether a request was long, or of another tier than the record's."""
        if self._largest > _PRICE_STEPS[0]:
            return True
        if not self._has_other_tiers:
            return False
        if self.last_tier is None:  # Only a subagent had another tier.
            return True
        return self._one_tier(self._summary(), self._described) != self.last_tier

    def tier_of_all(self, tokens: TokenUsage) -> str | None:
        """The tier for a record that has no rows to hold its groups."""
        groups = self._groups_of_a_row(tokens, self._summary(), None)
        return _as_one_tier({group.service_tier for group in groups})

    def groups(self, model: str, tokens: TokenUsage, names: Mapping[str, str], bound: int | None) -> list[RequestGroup]:
        """A row's tokens by tier and size. `names` has the rows of the unnamed, and no request is above `bound`."""
        shown = [part for part in self._summary() if names.get(part.model, part.model) == model]
        return self._groups_of_a_row(tokens, shown, bound)

    def _groups_of_a_row(self, tokens: TokenUsage, shown: list[Part], bound: int | None) -> list[RequestGroup]:
        rest = _rest_of(tokens, shown)
        if rest is None:  # The requests are not parts of this row, so any of them may stand for all of it.
            tier = self._one_tier(shown, self._described)
            parts = [Part(NO_MODEL, tokens, tier, 0, min(tokens.total_input, bound or LARGEST))]
        else:
            parts = [replace(part, tier=self._one_tier([part]), model=NO_MODEL, is_absorbed=False) for part in shown]
            parts.append(self._rest_as_a_part(rest, shown, bound))
        return [
            RequestGroup(tokens=part.tokens, min_input=part.min_input, max_input=part.max_input, service_tier=part.tier)
            for part in _merged(parts)
        ]

    def _rest_as_a_part(self, rest: TokenUsage, shown: list[Part], bound: int | None) -> Part:
        """The rest of a row is like the invocation's own requests to that model or, without any, to all models."""
        own = [part for part in shown if not part.is_absorbed]
        if own:
            tier = self._one_tier(own)
        else:
            tier = self._one_tier([part for part in self._summary() if not part.is_absorbed], self._described)
        smallest = 0 if rest.total_input else min((part.min_input for part in own), default=0)
        largest = max([rest.total_input, *(part.max_input for part in own)])
        return Part(NO_MODEL, rest, tier, smallest, min(largest, bound or LARGEST))

    def _one_tier(self, parts: Iterable[Part], more: Iterable[str] = ()) -> str | None:
        """The tier that the parts and `more` have in common, where `None` is the standard one."""
        tiers: set[str | None] = set(more)
        for part in parts:
            if part.tier:
                tiers.add(part.tier)
            else:
                tiers.update(self._described or ["standard"])
        return _as_one_tier({None if tier in _STANDARD_TIERS else tier for tier in tiers})

    def _summary(self) -> list[Part]:
        """All the requests in a few sums. Asking again costs only the new ones, so that `pending()` stays quick."""
        latest = len(self._requests) - 1  # The latest stays out of the sums, since a copy often replaces it.
        if self._summed < latest:
            self._sums = _merged([*self._sums, *self._requests[self._summed : latest]])
            self._summed = latest
        return [*self._sums, *(request for request in self._requests[-1:] if request.tokens.total)]


def _as_one_tier(tiers: set[str | None]) -> str | None:
    if len(tiers) > 1:
        return MIXED_TIERS
    return next(iter(tiers), None)


def _rest_of(tokens: TokenUsage, shown: list[Part]) -> TokenUsage | None:
    """What a row holds beyond its requests. It is `None` if they exceed it, or tell less of its cache's durations."""
    of_requests = sum_tokens([part.tokens for part in shown])
    steps = token_steps({NO_MODEL: of_requests}, {NO_MODEL: tokens})
    if steps is None or _timed_writes(of_requests) + _timed_writes(steps[NO_MODEL]) < _timed_writes(tokens):
        return None
    return steps[NO_MODEL]


def _timed_writes(tokens: TokenUsage) -> int:
    cache = tokens.cache or NO_CACHE
    return (cache.write_ephemeral_5m or 0) + (cache.write_ephemeral_1h or 0)


def _merged(parts: Iterable[Part]) -> list[Part]:
    """One sum for each set of parts that are priced alike. Parts with no tokens are left out."""
    alike: dict[Hashable, list[Part]] = {}
    for part in parts:
        if part.tokens.total:
            price_steps = bisect_left(_PRICE_STEPS, part.min_input), bisect_left(_PRICE_STEPS, part.max_input)
            alike.setdefault((part.model, part.tier, part.is_absorbed, price_steps), []).append(part)
    return [_sum(each) for each in alike.values()]


def _sum(parts: list[Part]) -> Part:
    first = parts[0]
    tokens = sum_tokens([part.tokens for part in parts])
    smallest = min(part.min_input for part in parts)
    largest = max(part.max_input for part in parts)
    return Part(first.model, tokens, first.tier, smallest, largest, first.is_absorbed)
