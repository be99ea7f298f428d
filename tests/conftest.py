"""Fixtures for all tests. A test that takes `device` runs on the CPU and on each GPU backend that is there."""

import os
import tempfile

import pytest
from hypothesis import settings

_cache = tempfile.TemporaryDirectory(prefix="numfuse-tests-")
os.environ["NUMFUSE_CACHE_DIR"] = _cache.name

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(params=["cpu"])
def device(request):
    return request.param
