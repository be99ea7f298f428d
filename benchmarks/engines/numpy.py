"""NumPy: the source as it is."""

from benchmarks.engines import Engine

ENGINE = Engine(compile=lambda function: function)
