"""What one invocation of an agent harness used and cost. Every figure is exact, absent, or has a caveat."""

import sys as _sys

from ._accounting.account import SessionAccount
from ._accounting.steps import CumulativeCostTracker
from ._streams.meter import Meter, MeterState
from ._streams.reader import Adapter, Reader
from ._streams.registry import adapter_names, get_adapter, normalize, register_adapter
from ._values.records import Caveat, InvocationUsage, ModelUsage, Outcome, RequestGroup
from ._values.sums import UsageTotal
from ._values.tokens import CacheUsage, TokenUsage, UsageError, add_token_usage

__all__ = [
    "Adapter",
    "CacheUsage",
    "Caveat",
    "CumulativeCostTracker",
    "InvocationUsage",
    "Meter",
    "MeterState",
    "ModelUsage",
    "Outcome",
    "Reader",
    "RequestGroup",
    "SessionAccount",
    "TokenUsage",
    "UsageError",
    "UsageTotal",
    "adapter_names",
    "add_token_usage",
    "get_adapter",
    "normalize",
    "register_adapter",
]

# A pickle names the module of its class, and these are the ones that 0.1.0 and 0.2.0 wrote. All classes that were in
# one of them are found here now, but for `Baseline`.
for _old in ("_usage", "_invocation", "_meter"):
    _sys.modules[f"{__name__}.{_old}"] = _sys.modules[__name__]
_sys.modules[f"{__name__}._cumulative"] = _sys.modules[CumulativeCostTracker.__module__]
