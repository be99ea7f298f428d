"""Keeps Python's garbage collector out of tracing and compiling.

They make many objects, and one full collection of a process that has imported SciPy takes as long as they do.
"""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def without_collections() -> Iterator[None]:
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
