"""Limits, the totals that they stand on, and the leases of the runs that hold reserves against them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Text, and_, bindparam, case, delete, func, select

from .._values.money import to_dollars
from .._values.tokens import Value
from ._tables import limits, runs, totals
from ._tags import Tags, dump_tags, load_tags, scopes, tag_of
from ._time import Per, end_of_period, periods
from ._transaction import Transaction, of_tenant

_SUMS = ("counted", "charged", "credited")

_its_period = case(
    {"day": bindparam("day", type_=Text), "month": bindparam("month", type_=Text)}, value=limits.c.per, else_=""
)
_is_its_total = and_(totals.c.tenant == limits.c.tenant, totals.c.scope == limits.c.scope)
_LIMITS = (
    select(limits, *(func.coalesce(totals.c[name], 0).label(name) for name in _SUMS))
    .outerjoin(totals, _is_its_total & (totals.c.period == _its_period))
    .where(of_tenant(limits), limits.c.scope.in_(bindparam("scopes", expanding=True)))
)
_LIFT = delete(limits).where(
    of_tenant(limits), limits.c.scope == bindparam("its_scope"), limits.c.name == bindparam("its_name")
)
_RUNS = select(runs).where(of_tenant(runs))
_RELEASE = delete(runs).where(of_tenant(runs), runs.c.run_id == bindparam("its_id"))


class Balance(Value):
    """One limit in its present period, in dollars."""

    tag: tuple[str, str] | None
    name: str
    per: Per
    limit: float
    charged: float
    """The charges so far, with open records and adjustments."""
    unpriced: float
    """What counts beyond that: the stand-in for spend with no price, and the top of a range."""
    reserved: float
    """What live runs hold beyond their spend. A new run is admitted if its reserve fits in `remaining - reserved`."""
    remaining: float
    """`limit - charged - unpriced`, and never below 0."""
    ends_at: datetime | None


class Standing(NamedTuple):
    """A balance in units."""

    scope: str
    name: str
    per: Per
    limit: int
    counted: int
    charged: int
    reserved: int = 0

    @property
    def remaining(self) -> int:
        return self.limit - self.counted

    @property
    def free(self) -> int:
        return self.remaining - self.reserved

    def balance(self, now: int) -> Balance:
        return Balance(
            tag=tag_of(self.scope),
            name=self.name,
            per=self.per,
            limit=to_dollars(self.limit),
            charged=to_dollars(self.charged),
            unpriced=to_dollars(max(self.counted - self.charged, 0)),
            reserved=to_dollars(self.reserved),
            remaining=to_dollars(max(self.remaining, 0)),
            ends_at=end_of_period(now, self.per),
        )


class Amounts(NamedTuple):
    """What is to be added in the periods of `at`, for the whole tenant and for each tag."""

    at: int
    tags: Tags
    counted: int = 0
    charged: int = 0
    credited: int = 0


class Lease(NamedTuple):
    run_id: str
    expires: int
    held: int
    if_dead: int
    tags: Tags


def set_limit(tx: Transaction, scope: str, name: str, amount: int | None, per: Per) -> None:
    if amount is None:
        tx.run(_LIFT, its_scope=scope, its_name=name)
    else:
        tx.put(limits, {"scope": scope, "name": name, "amount": amount, "per": per})


def add_to_totals(tx: Transaction, changes: Iterable[Amounts]) -> None:
    sums: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for change in changes:
        amounts = {name: getattr(change, name) for name in _SUMS}
        for period in periods(change.at).values():
            for scope in scopes(change.tags):
                sums[scope, period].update(amounts)
    rows = [{"scope": scope, "period": period, **by} for (scope, period), by in sums.items() if any(by.values())]
    tx.add_to(totals, *rows)


def standings(tx: Transaction, tags: Tags, leases: Iterable[Lease] = ()) -> list[Standing]:
    """Each limit that applies to spend with these tags, with what the runs of these leases hold against it."""
    reserved: Counter[str] = Counter()
    of_dead_runs: Counter[str] = Counter()
    for lease in leases:
        for scope in scopes(lease.tags):
            if lease.expires > tx.now:
                reserved[scope] += lease.held
            else:
                of_dead_runs[scope] += lease.if_dead

    now = periods(tx.now)
    rows = tx.run(_LIMITS, day=now["day"], month=now["month"], scopes=scopes(tags)).all()
    prepaid = {row.scope for row in rows if row.per is None}
    found = []
    for row in sorted(rows, key=lambda row: (row.scope, row.name)):
        credited = row.credited if _takes_credits(row.per, is_prepaid=row.scope in prepaid) else 0
        # A record of a past period may shrink in this one, which must make no room.
        counted = max(row.counted, 0) + of_dead_runs[row.scope] - credited
        charged = max(row.charged, 0) - credited
        found.append(Standing(row.scope, row.name, row.per, row.amount, counted, charged, reserved[row.scope]))
    return found


def _takes_credits(per: Per, *, is_prepaid: bool) -> bool:
    """A top-up must not lift a cap on the rate of spending: a day's limit, or a month's beside one for all time."""
    if per == "month":
        return not is_prepaid
    return per is None


def balances(tx: Transaction, tags: Tags) -> list[Balance]:
    return [standing.balance(tx.now) for standing in standings(tx, tags, leases(tx))]


def least_remaining(found: Iterable[Standing]) -> int | None:
    return min((standing.remaining for standing in found), default=None)


def leases(tx: Transaction) -> list[Lease]:
    return [Lease(row.run_id, row.expires, row.held, row.if_dead, load_tags(row.tags)) for row in tx.run(_RUNS)]


def renew(tx: Transaction, lease: Lease) -> None:
    tx.put(runs, {**lease._asdict(), "tags": dump_tags(lease.tags)})


def release(tx: Transaction, run_id: str) -> None:
    tx.run(_RELEASE, its_id=run_id)
