"""Prepared datasets: rows that are read once, for functions that are evaluated on them many times."""

from numfuse.datasets.dataset import PreparedDataset, prepare
from numfuse.datasets.errors import StreamingError

__all__ = ["PreparedDataset", "StreamingError", "prepare"]
