"""Fixtures for all tests. A test that takes `device` runs on the CPU and on each GPU backend that is there.

NUMFUSE_REQUIRE_GPU=1 turns the skips into failures: Vulkan, its validation layer and ptxas must be there.
Backends may be named instead, as in NUMFUSE_REQUIRE_GPU=cuda,vulkan.
"""

import os
import signal
import tempfile
import types

import pytest
from hypothesis import settings

_folder = tempfile.TemporaryDirectory(prefix="numfuse-tests-")
os.environ["NUMFUSE_CACHE_DIR"] = _folder.name

# A shell starts a background job with Ctrl-C ignored, and the tests of it would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")

import rule_checks  # noqa: E402
from gpu_checks import GpuChecks  # noqa: E402  (numfuse is imported with the cache folder set)

_checks = GpuChecks(_folder.name)


@pytest.fixture(autouse=True)
def rule_bugs():
    """A test fails if a NumPy rule did, though the call then fell back and gave the right answer."""
    with rule_checks.watching() as bugs:
        yield bugs
    if bugs:
        raise ExceptionGroup(
            "a rule failed on a call that NumPy accepts, and did not raise Unsupported", bugs
        )


@pytest.fixture
def use_gpu():
    """Gives a backend's name, or skips the test. Afterwards it checks all that the test ran there."""
    with _checks.watching():
        yield _checks.require


@pytest.fixture(params=["cpu", "vulkan", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("use_gpu")(request.param)


def pytest_terminal_summary(terminalreporter):
    for tool, why in _checks.missing().items():
        terminalreporter.write_line(f"skipped the checks that need {tool}: {why}")


@pytest.fixture
def eager_pieces(monkeypatch):
    """Every piece that has any work is compiled at once, however small. It counts their runs."""
    from numfuse.tracing.pieces import frames, progress

    seen, run = types.SimpleNamespace(runs=0), frames.Frames.run

    def counted(*args):
        seen.runs += 1
        return run(*args)

    monkeypatch.setattr(progress, "HANDING_OVER", -float("inf"))
    monkeypatch.setattr(frames.Frames, "run", counted)
    monkeypatch.setattr(progress.Budget, "repays", lambda *_: 1.0)
    return seen
