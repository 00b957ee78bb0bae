"""Keys for the records of a stream that has no ids."""

from collections import Counter
from uuid import uuid4

from .._values.records import InvocationUsage

_PREFIX = "ledger:"


class MadeUpKeys:
    """Numbers one run's invocations in each session, so that an open record has the key of its final one."""

    def __init__(self, run_id: str) -> None:
        self._run_id = run_id
        self._finished: Counter[str] = Counter()

    def for_finished(self, record: InvocationUsage) -> InvocationUsage:
        return self._with_key(record, self._finished)

    def for_open(self, records: list[InvocationUsage]) -> list[InvocationUsage]:
        taken = Counter({_series(record): self._finished[_series(record)] for record in records})
        return [self._with_key(record, taken) for record in records]

    def _with_key(self, record: InvocationUsage, taken: Counter[str]) -> InvocationUsage:
        if record.key:
            return record
        series = _series(record)
        taken[series] += 1
        return record.model_copy(update={"key": f"{_PREFIX}{self._run_id}:{series}:{taken[series]}"})


def _series(record: InvocationUsage) -> str:
    return f"{record.session_id or ''}:{'side' if record.unprompted else 'prompt'}"


def with_any_key(record: InvocationUsage) -> InvocationUsage:
    return MadeUpKeys(uuid4().hex).for_finished(record)


def without_made_up_key(record: InvocationUsage) -> InvocationUsage:
    return record.model_copy(update={"key": None}) if (record.key or "").startswith(_PREFIX) else record
