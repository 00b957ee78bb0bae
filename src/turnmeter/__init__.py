"""What one invocation of an agent harness used and cost. Every figure is exact, absent, or has a caveat."""

from ._account import SessionAccount
from ._cumulative import CumulativeCostTracker
from ._invocation import Caveat, InvocationUsage, ModelUsage, Outcome, UsageTotal
from ._meter import Meter, MeterState
from ._reader import Adapter, Reader
from ._registry import adapter_names, get_adapter, normalize, register_adapter
from ._usage import CacheUsage, TokenUsage, UsageError, add_token_usage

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
