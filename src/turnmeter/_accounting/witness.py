"""A witness is what other messages showed of a step in a running total. It can prove, refute or complete the step."""

from collections.abc import Mapping

from .._values.tokens import NO_CACHE, TokenUsage, disjoint_tokens, four_counts, sum_tokens

ByModel = Mapping[str, TokenUsage]


def proves(witness: TokenUsage, before: ByModel | None, steps: ByModel | None) -> bool:
    """Whether the witness is the whole step, or the step of a model that had a total before.

    A model that had none proves nothing: the other rows could be all of an earlier conversation.
    """
    if before is None or steps is None:
        return False
    counts = four_counts(witness)
    if four_counts(sum_tokens(steps.values())) == counts:
        return True
    if len(steps) <= 1 or not any(counts):
        return False
    return any(four_counts(steps[model]) == counts for model in before)


def matches_a_row(witness: TokenUsage, steps: ByModel) -> bool:
    return any(four_counts(step) == four_counts(witness) for step in steps.values())


def lacks_durations(tokens: TokenUsage) -> bool:
    """Whether there are cache writes, and no word of how long they last."""
    return _writes(tokens) > 0 and not _has_durations(tokens)


def _writes(tokens: TokenUsage) -> int:
    return (tokens.cache or NO_CACHE).write


def _has_durations(tokens: TokenUsage) -> bool:
    cache = tokens.cache or NO_CACHE
    return cache.write_ephemeral_5m is not None or cache.write_ephemeral_1h is not None


def with_subsets_of(witness: TokenUsage, steps: ByModel) -> ByModel:
    """The steps with the reasoning and the cache durations that they lack, if one of them is just the witness."""
    moved = [model for model, step in steps.items() if step.total]
    if len(moved) != 1:
        return steps
    step = steps[moved[0]]
    lacks_a_subset = step.reasoning is None or lacks_durations(step)
    if not lacks_a_subset or four_counts(step) != four_counts(witness):
        return steps
    reasoning = witness.reasoning if step.reasoning is None else step.reasoning
    durations = step if _has_durations(step) else witness
    return {moved[0]: _with_subsets(step, reasoning, durations)}


def with_durations_of(requests: ByModel, steps: ByModel) -> ByModel:
    """The steps with the cache durations of their requests, if those show every write that lacks them."""
    completed = dict(steps)
    for model, step in steps.items():
        if lacks_durations(step):
            shown = requests.get(model)
            if shown is None or _writes(shown) != _writes(step):
                return steps
            completed[model] = _with_subsets(step, step.reasoning, shown)
    return completed


def _with_subsets(tokens: TokenUsage, reasoning: int | None, durations: TokenUsage) -> TokenUsage:
    if tokens.cache is None:
        return disjoint_tokens(tokens.input, tokens.output, reasoning=reasoning)
    input, read, write, output = four_counts(tokens)
    timed = durations.cache or NO_CACHE
    return disjoint_tokens(input, output, read, write, reasoning, timed.write_ephemeral_5m, timed.write_ephemeral_1h)
