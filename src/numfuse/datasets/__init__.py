"""Prepared datasets: rows that are read once, for functions that are evaluated on them many times."""

from numfuse.datasets.dataset import PreparedDataset, prepare
from numfuse.datasets.errors import FileError, MissingColumn, StreamingError
from numfuse.datasets.stats import ColumnStats, DatasetStats, WorkerStats
from numfuse.pickling import publish as _publish

__all__ = ["PreparedDataset", "StreamingError", "prepare"]
_publish("numfuse", [ColumnStats, DatasetStats, FileError, MissingColumn, WorkerStats])
_publish("numfuse", map(globals().get, __all__))
