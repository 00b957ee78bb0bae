"""What one invocation of an agent harness used and cost. Every figure is exact, absent, or has a caveat."""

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
