import pytest

from numfuse.datasets import parts
from numfuse.datasets.io import shards


@pytest.fixture
def small_blocks(monkeypatch):
    """A few thousand rows then make several shards, each of several blocks."""
    monkeypatch.setattr(shards, "_SHARD_ROWS", 2048)
    monkeypatch.setattr(parts, "_BLOCK_BYTES", 4096)
    monkeypatch.setattr(parts, "_GPU_BLOCK_BYTES", 16384)
    parts.block_rows.cache_clear()
    yield
    parts.block_rows.cache_clear()
