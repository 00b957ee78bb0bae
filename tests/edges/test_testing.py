"""`check_adapter` passes the example adapter, and catches each kind of breach."""

import custom_adapter
import pytest
from custom_adapter import STREAM, AcmeReader
from helpers import tokens

from turnmeter import Adapter, ModelUsage, UsageError, register_adapter
from turnmeter.testing import check_adapter

USAGES = [({"prompt": 10, "cached": 4, "reply": 2}, tokens(6, 2, 4))]


def check(normalize=custom_adapter.normalize, reader=AcmeReader):
    register_adapter(Adapter("acme", normalize, reader))
    check_adapter("acme", usages=USAGES, streams=[STREAM])


def test_the_example_passes_and_nothing_is_not_enough(own_adapters):
    check()
    with pytest.raises(ValueError, match="nothing to check"):
        check_adapter("acme")


def zeros(raw):
    return tokens(0, 0)


def crashes(raw):
    return tokens(raw["prompt"], raw["reply"])


def counts_the_cache_twice(raw):
    return custom_adapter.normalize(raw) + tokens(4, 0)


def coerces(raw):
    if not isinstance(raw, dict) or "reply" not in raw:
        raise UsageError
    return custom_adapter.normalize({name: 1 if count is True else count for name, count in raw.items()})


def consumes(raw):
    usage = custom_adapter.normalize(raw)
    raw.clear()
    return usage


@pytest.mark.parametrize(
    ("normalize", "breach"),
    [
        (zeros, "is not usage"),
        (crashes, "not KeyError"),
        (counts_the_cache_twice, "gives"),
        (coerces, "must be refused"),
        (consumes, "changed"),
    ],
)
def test_a_faulty_normalize(own_adapters, normalize, breach):
    with pytest.raises(AssertionError, match=breach):
        check(normalize)


def altered(**fields):
    def read(self, message, session_id):
        record = AcmeReader.read(self, message, session_id)
        return record and record.model_copy(update=fields)

    return read


@pytest.mark.parametrize(
    ("read", "breach"),
    [
        (lambda self, message, _: None, "no record"),
        (lambda self, message, _: self.account("c").end(), "twice"),
        (
            lambda self, message, _: (
                AcmeReader.read(self, message, _) if len(message) in (2, 3, 5) and "unheard_of" not in message else None
            ),
            "unknown",
        ),
        (altered(harness="other"), "another harness"),
        (altered(models=(ModelUsage(model="m", tokens=tokens(1, 1)),)), "tokens do not sum"),
        (altered(models=(ModelUsage(model="m", cost=9.0),)), "costs do not sum"),
    ],
)
def test_a_faulty_reader(own_adapters, read, breach):
    with pytest.raises(AssertionError, match=breach):
        check(reader=type("Faulty", (AcmeReader,), {"read": read}))


def test_a_reader_that_stays_exact_after_a_lost_line(own_adapters):
    with pytest.raises(AssertionError, match="line 2 lost"):
        check(reader=type("Deaf", (AcmeReader,), {"note_gap": lambda self: None}))
