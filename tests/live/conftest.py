import fcntl
import os
import socket
import struct
from pathlib import Path
from unittest import mock

import pytest

from .api import ScriptedApi
from .rig import Rig, bundled_claude

GET_FLAGS, SET_FLAGS, UP = 0x8913, 0x8914, 1


@pytest.fixture(scope="session")
def loopback_only():
    with socket.socket() as probe:
        for _, name in socket.if_nameindex():
            request = struct.pack("16sH14x", name.encode(), UP)
            if name != "lo" and struct.unpack("16sH14x", fcntl.ioctl(probe, GET_FLAGS, request))[1] & UP:
                pytest.fail("real harnesses run only without a network: unshare -rn python -m pytest -m live")
        fcntl.ioctl(probe, SET_FLAGS, struct.pack("16sH14x", b"lo", UP))


@pytest.fixture
def rig(loopback_only, tmp_path, monkeypatch, request):
    """The SDKs pass their environment on to the harness, so it is cleared: no real key or setting can be used."""
    recordings = Path(request.config.getoption("--record") or tmp_path / "recordings").resolve()
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    api = ScriptedApi()
    environment = {"PATH": os.defpath, "HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    with mock.patch.dict(os.environ, environment, clear=True):
        yield Rig(api, tmp_path, recordings)
    api.close()


@pytest.fixture
def options(rig):
    """Claude Code's, for one process."""
    from claude_agent_sdk import ClaudeAgentOptions  # the environments of other SDKs lack it

    os.environ.update(
        ANTHROPIC_BASE_URL=rig.api.url,
        ANTHROPIC_API_KEY="dummy",
        ANTHROPIC_MODEL="claude-sonnet-4-6",
        ANTHROPIC_DEFAULT_SONNET_MODEL="claude-sonnet-4-6",
        ANTHROPIC_DEFAULT_HAIKU_MODEL="claude-haiku-4-5",
        CLAUDE_CODE_TMPDIR=str(rig.scratch),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        CLAUDE_AGENT_SDK_SKIP_VERSION_CHECK="1",
    )
    return lambda resume=None, **more: ClaudeAgentOptions(
        cli_path=rig.teed(bundled_claude(), resumed=bool(resume)),
        model="claude-sonnet-4-6",
        permission_mode="default",
        allowed_tools=["Bash(echo:*)", "Agent"],
        resume=resume,
        **more,
    )
