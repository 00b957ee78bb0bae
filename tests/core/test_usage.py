import pytest
from corpus import flat
from helpers import tokens
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from turnmeter import CacheUsage, TokenUsage, UsageError, add_token_usage
from turnmeter.kit import convention
from turnmeter.testing import token_usages

LARGEST = 2**63 - 1
maybe_usages = st.none() | token_usages()


def test_json_names_and_both_spellings():
    usage = tokens(1, 9, 3, 7, 2, write_ephemeral_5m=0, write_ephemeral_1h=5)
    cache = {"read": 3, "write": 7, "writeEphemeral5m": 0, "writeEphemeral1h": 5}
    assert usage.model_dump() == {"input": 1, "output": 9, "reasoning": 2, "cache": cache}
    assert CacheUsage(**cache) == usage.cache


def test_absent_is_left_out_and_zero_is_kept():
    assert tokens(0, 0).model_dump_json() == '{"input":0,"output":0}'
    assert (
        tokens(0, 0, 0, 0, 0).model_dump_json() == '{"input":0,"output":0,"reasoning":0,"cache":{"read":0,"write":0}}'
    )


def test_frozen_and_hashable():
    assert len({tokens(1, 2, 3), tokens(1, 2, 3), tokens(1, 2)}) == 2
    with pytest.raises(ValidationError):
        tokens(1, 2).input = 3


@pytest.mark.parametrize(
    "fault",
    [
        *({"input": junk} for junk in (-1, LARGEST + 1, True, "1", 1.0, None)),
        {"reasoning": 3},
        {"inptu": 1},
        {"cache": {"raed": 1}},
        {"cache": {"write": 4, "writeEphemeral5m": 2, "writeEphemeral1h": 3}},
        {"cache": {"write": 0, "writeEphemeral5m": 1}},
        {"cache": {"write": 0, "writeEphemeral1h": 1}},
    ],
)
def test_refused(fault):
    with pytest.raises(ValidationError):
        TokenUsage(**{"input": 1, "output": 2, **fault})


def test_subsets_are_not_added_to_totals():
    usage = tokens(1, 20, 300, 4000, 20, write_ephemeral_1h=4000)
    assert (usage.total_input, usage.total) == (4301, 4321)
    assert (tokens(1, 20).total_input, tokens(1, 20).total) == (1, 21)


def test_from_inclusive_subtracts_the_cache_once():
    convert = TokenUsage.from_inclusive
    assert convert(input=10, output=2, cache_read=6, cache_write=4, reasoning=1) == tokens(0, 2, 6, 4, 1)
    assert convert(input=10, output=2, cache_write=4) == tokens(6, 2, 0, 4)
    assert convert(input=10, output=2) == tokens(10, 2)
    with pytest.raises(UsageError, match=r"cached input \(11\) exceeds"):
        convert(input=10, output=2, cache_read=6, cache_write=5)
    with pytest.raises(UsageError, match=r"cache\.read"):
        convert(input=10, output=2, cache_read=False)


def test_a_sum_is_validated():
    assert (tokens(LARGEST - 1, 0) + tokens(1, 0)).input == LARGEST
    with pytest.raises(ValueError, match="input"):
        tokens(LARGEST, 0) + tokens(1, 0)
    with pytest.raises(TypeError):
        tokens(1, 1) + None


@given(maybe_usages, maybe_usages, maybe_usages)
def test_addition_is_commutative_and_associative_and_absent_is_its_identity(a, b, c):
    add = add_token_usage
    assert add(a, b) == add(b, a)
    assert add(add(a, b), c) == add(a, add(b, c))
    assert add(a, None) == a


@given(token_usages(), token_usages())
def test_each_count_is_added_and_is_absent_only_if_absent_from_both(a, b):
    assert flat(sum([b], a)) == {name: flat(a).get(name, 0) + flat(b).get(name, 0) for name in flat(a) | flat(b)}
    assert ((a + b).cache is None) == (a.cache is None and b.cache is None)


@given(token_usages(max_count=LARGEST))
def test_json_round_trip(usage):
    assert TokenUsage.model_validate_json(usage.model_dump_json()) == usage


@pytest.mark.parametrize("name", ["cacheReadTokens", "cacheWriteTokens", "cacheCreationTokens"])
def test_a_convention_refuses_a_count_of_the_cache_that_it_does_not_read(name):
    usage = {"inputTokens": 1, name: 2}
    assert convention(name)(usage) == usage
    with pytest.raises(UsageError, match=f"{name}=2 belongs to"):
        convention()(usage)
