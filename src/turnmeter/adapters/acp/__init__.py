"""Agents that speak the Agent Client Protocol, versions 1 and 2, and the objects of `agent-client-protocol`."""

from turnmeter import Adapter

from ._profiles import AcpProfile, register_agent
from ._reader import AcpReader
from ._usage import normalize

__all__ = ["AcpProfile", "register_agent"]

ADAPTER = Adapter("acp", normalize, AcpReader)
