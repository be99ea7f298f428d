"""Exceptions, and the places in the user's code that they point at."""

from typing import NamedTuple


class Source(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


NOWHERE = Source("<unknown>", 0)


class StrictError(Exception):
    """A function under `strict=True` did something that cannot be compiled."""


class Unsupported(Exception):
    """Internal: this call has no lowering rule, so NumPy runs it. The message says why."""


class InvalidIR(AssertionError):
    """Internal: a verifier found a fault of the compiler."""
