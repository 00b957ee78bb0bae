"""Token counts in one disjoint shape, and their arithmetic."""

import re
from collections.abc import Collection
from operator import ge
from typing import Annotated, Any, Self, TypeGuard, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

LARGEST = 2**63 - 1

T = TypeVar("T")
Maybe = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
Count = Annotated[int, Field(strict=True, ge=0, le=LARGEST)]


class UsageError(ValueError):
    """A value that cannot be read as usage, an unknown adapter, or state that does not fit a meter."""


def camel(name: str) -> str:
    """A snake_case name in camelCase."""
    # Not pydantic's to_camel, which spells write_ephemeral_5m with a capital M.
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


class Value(BaseModel):
    """A frozen model that is written in camelCase and read in either spelling."""

    model_config = ConfigDict(frozen=True, alias_generator=camel, validate_by_name=True, serialize_by_alias=True)

    def __setstate__(self, state: dict[Any, Any]) -> None:
        """A pickle from an earlier release lacks the fields that were added since."""
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__({**state, "__dict__": defaults | state["__dict__"]})


class CacheUsage(Value):
    """Input served from the cache and input written to it. The two durations are parts of `write`."""

    model_config = ConfigDict(extra="forbid")

    read: Count = 0
    write: Count = 0
    write_ephemeral_5m: Maybe[Count] = None
    write_ephemeral_1h: Maybe[Count] = None

    @model_validator(mode="after")
    def _durations_fit(self) -> Self:
        timed = (self.write_ephemeral_5m or 0) + (self.write_ephemeral_1h or 0)
        if timed > self.write:
            raise ValueError(f"5m and 1h cache writes ({timed}) exceed all cache writes ({self.write})")
        return self


class TokenUsage(Value):
    """Token counts. `input`, `cache.read` and `cache.write` are disjoint; `reasoning` is part of `output`."""

    model_config = ConfigDict(extra="forbid")

    input: Count
    output: Count
    reasoning: Maybe[Count] = None
    cache: Maybe[CacheUsage] = None

    @model_validator(mode="after")
    def _reasoning_fits(self) -> Self:
        if self.reasoning and self.reasoning > self.output:
            raise ValueError(f"reasoning ({self.reasoning}) exceeds output ({self.output})")
        return self

    @classmethod
    def from_inclusive(
        cls,
        *,
        input: int,
        output: int,
        cache_read: int | None = None,
        cache_write: int | None = None,
        reasoning: int | None = None,
    ) -> "TokenUsage":
        """Convert counts whose `input` includes the cache."""
        # This call only checks that each argument is a count, before any is subtracted.
        disjoint_tokens(input, output, cache_read, cache_write, reasoning)
        return inclusive_tokens(input, output, cache_read, cache_write, reasoning)

    @property
    def total_input(self) -> int:
        """Input with the cache included, which is what most other libraries call input."""
        cache = self.cache
        return self.input + cache.read + cache.write if cache else self.input

    @property
    def total(self) -> int:
        """All input and output."""
        return self.total_input + self.output

    def __add__(self, other: "TokenUsage") -> "TokenUsage":
        if not isinstance(other, TokenUsage):
            return NotImplemented
        return sum_tokens((self, other))


def add_token_usage(a: TokenUsage | None, b: TokenUsage | None) -> TokenUsage | None:
    """`a + b`, where either may be absent."""
    if a is None:
        return b
    if b is None:
        return a
    return a + b


_validate = TypeAdapter(TokenUsage).validator.validate_python


def disjoint_tokens(
    input: object,
    output: object,
    read: object = None,
    write: object = None,
    reasoning: object = None,
    write_5m: object = None,
    write_1h: object = None,
) -> TokenUsage:
    """Tokens from counts whose `input` leaves the cache out. There is a cache only if a cache count is reported."""
    cache = None
    if read is not None or write is not None or write_5m or write_1h:
        cache = {
            "read": 0 if read is None else read,
            "write": 0 if write is None else write,
            "writeEphemeral5m": write_5m,
            "writeEphemeral1h": write_1h,
        }
    try:
        tokens: TokenUsage = _validate({"input": input, "output": output, "reasoning": reasoning, "cache": cache})
    except ValidationError as error:
        raise UsageError(describe(error)) from None
    return tokens


def inclusive_tokens(
    input: int,
    output: int,
    read: int | None = None,
    write: int | None = None,
    reasoning: int | None = None,
    write_5m: int | None = None,
    write_1h: int | None = None,
) -> TokenUsage:
    """Tokens from counts, as `read_counts` gives them, whose `input` includes the cache."""
    cached = (read or 0) + (write or 0)
    if cached > input:
        raise UsageError(f"cached input ({cached}) exceeds the input that includes it ({input})")
    return disjoint_tokens(input - cached, output, read, write, reasoning, write_5m, write_1h)


NO_TOKENS = TokenUsage(input=0, output=0)
NO_CACHE = CacheUsage()


def sum_tokens(parts: Collection[TokenUsage]) -> TokenUsage:
    """The sum of any number of usages. An optional count is absent only if it is absent from them all."""
    if len(parts) == 1:
        (only,) = parts
        return only
    input = output = 0
    read = write = reasoning = write_5m = write_1h = None
    for part in parts:
        input += part.input
        output += part.output
        # An optional count starts as `None`, which is zero once any part reports it.
        if part.reasoning is not None:
            reasoning = (reasoning or 0) + part.reasoning
        if cache := part.cache:
            read = (read or 0) + cache.read
            write = (write or 0) + cache.write
            if cache.write_ephemeral_5m is not None:
                write_5m = (write_5m or 0) + cache.write_ephemeral_5m
            if cache.write_ephemeral_1h is not None:
                write_1h = (write_1h or 0) + cache.write_ephemeral_1h
    return disjoint_tokens(input, output, read, write, reasoning, write_5m, write_1h)


def has_tokens(tokens: TokenUsage | None) -> TypeGuard[TokenUsage]:
    """Whether the usage is there, and is more than zero."""
    return tokens is not None and tokens.total > 0


def four_counts(tokens: TokenUsage) -> tuple[int, int, int, int]:
    """Input, cache read, cache write and output: what must be equal for two usages to be the same spend."""
    cache = tokens.cache or NO_CACHE
    return tokens.input, cache.read, cache.write, tokens.output


def covers(tokens: TokenUsage, other: TokenUsage) -> bool:
    """Whether none of the four disjoint counts is below the other's."""
    return all(map(ge, four_counts(tokens), four_counts(other)))


def excess(tokens: TokenUsage, over: TokenUsage) -> TokenUsage:
    """By how much each of the four disjoint counts is above the other's."""
    input, read, write, output = (max(a - b, 0) for a, b in zip(four_counts(tokens), four_counts(over), strict=True))
    return disjoint_tokens(input, output, read, write)


def describe(error: ValidationError) -> str:
    """The first fault of a validation, on one line."""
    fault = error.errors()[0]
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    field = ".".join(map(str, fault["loc"]))
    return f"{field}: {fault['msg']}" if field else fault["msg"]
