"""Token counts in one disjoint shape, and their arithmetic."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

LARGEST = 2**63 - 1

T = TypeVar("T")
Maybe = Annotated[T | None, Field(exclude_if=lambda value: value is None)]
Count = Annotated[int, Field(strict=True, ge=0, le=LARGEST)]


class UsageError(ValueError):
    """A value that cannot be read as usage, an unknown adapter, or state that does not fit a meter."""


def camel(name: str) -> str:
    # Not pydantic's to_camel, which spells write_ephemeral_5m with a capital M.
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


class Value(BaseModel):
    """A frozen model that is written in camelCase and read in either spelling."""

    model_config = ConfigDict(frozen=True, alias_generator=camel, validate_by_name=True, serialize_by_alias=True)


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
        token_usage(input, output, cache_read, cache_write, reasoning)  # only counts may be subtracted
        return inclusive_counts(input, output, cache_read, cache_write, reasoning).usage()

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
        return Counts.of(self).plus(Counts.of(other)).usage()


def add_token_usage(a: TokenUsage | None, b: TokenUsage | None) -> TokenUsage | None:
    """`a + b`, where either may be absent."""
    if a is None or b is None:
        return b if a is None else a
    return a + b


_validate = TypeAdapter(TokenUsage).validator.validate_python


def token_usage(
    input: object,
    output: object,
    read: object,
    write: object,
    reasoning: object,
    write_5m: object = None,
    write_1h: object = None,
) -> TokenUsage:
    """Validate disjoint counts as a source reports them. There is a cache only if it reports a cache count."""
    cache = None
    if read is not None or write is not None or write_5m or write_1h:
        read, write = 0 if read is None else read, 0 if write is None else write
        cache = {"read": read, "write": write, "writeEphemeral5m": write_5m, "writeEphemeral1h": write_1h}
    try:
        usage: TokenUsage = _validate({"input": input, "output": output, "reasoning": reasoning, "cache": cache})
    except ValidationError as error:
        raise UsageError(describe(error)) from None
    return usage


@dataclass(slots=True)
class Counts:
    """A `TokenUsage` without its checks, for the arithmetic between reading a message and making a record.

    It is shared and never changed, but not frozen, which would make it slower to build.
    """

    input: int
    read: int
    write: int
    output: int
    reasoning: int | None
    write_5m: int | None
    write_1h: int | None
    has_cache: bool

    @staticmethod
    def of(usage: TokenUsage) -> "Counts":
        cache = usage.cache
        if cache is None:
            return Counts(usage.input, 0, 0, usage.output, usage.reasoning, None, None, False)
        write_5m, write_1h = cache.write_ephemeral_5m, cache.write_ephemeral_1h
        return Counts(usage.input, cache.read, cache.write, usage.output, usage.reasoning, write_5m, write_1h, True)

    @property
    def disjoint(self) -> tuple[int, int, int, int]:
        return self.input, self.read, self.write, self.output

    @property
    def total(self) -> int:
        return self.input + self.read + self.write + self.output

    def plus(self, other: "Counts") -> "Counts":
        return Counts(
            self.input + other.input,
            self.read + other.read,
            self.write + other.write,
            self.output + other.output,
            self.reasoning if other.reasoning is None else (self.reasoning or 0) + other.reasoning,
            self.write_5m if other.write_5m is None else (self.write_5m or 0) + other.write_5m,
            self.write_1h if other.write_1h is None else (self.write_1h or 0) + other.write_1h,
            self.has_cache or other.has_cache,
        )

    def covers(self, other: "Counts") -> bool:
        """Whether none of the disjoint counts is below the other's."""
        return (
            self.input >= other.input
            and self.read >= other.read
            and self.write >= other.write
            and self.output >= other.output
        )

    def usage(self) -> TokenUsage:
        read, write = (self.read, self.write) if self.has_cache else (None, None)
        return token_usage(self.input, self.output, read, write, self.reasoning, self.write_5m, self.write_1h)


NO_TOKENS = Counts(0, 0, 0, 0, None, None, None, False)


def add_counts(parts: Collection[Counts]) -> Counts:
    total = NO_TOKENS
    for part in parts:
        total = part if total is NO_TOKENS else total.plus(part)
    return total


def disjoint_counts(
    input: int,
    output: int,
    read: int | None = None,
    write: int | None = None,
    reasoning: int | None = None,
    write_5m: int | None = None,
    write_1h: int | None = None,
) -> Counts:
    """What `token_usage` would give, from values that are known to be counts."""
    has_cache = read is not None or write is not None
    counts = Counts(input, read or 0, write or 0, output, reasoning, write_5m, write_1h, has_cache)
    if not (reasoning or 0) <= output <= LARGEST or (write_5m or 0) + (write_1h or 0) > (write or 0):
        counts.usage()  # raises, with the model's own words
    return counts


def uncached(input: int, cached: int) -> int:
    """What is left of an input that includes `cached` tokens."""
    if cached > input:
        raise UsageError(f"cached input ({cached}) exceeds the input that includes it ({input})")
    return input - cached


def inclusive_counts(input: int, output: int, read: int | None, write: int | None, reasoning: int | None) -> Counts:
    """Counts of a source whose input includes the cache."""
    return disjoint_counts(uncached(input, (read or 0) + (write or 0)), output, read, write, reasoning)


def describe(error: ValidationError) -> str:
    """The first fault of a validation, on one line."""
    fault = error.errors()[0]
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    field = ".".join(map(str, fault["loc"]))
    return f"{field}: {fault['msg']}" if field else fault["msg"]
