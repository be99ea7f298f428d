"""Finds the user's code on the stack."""

from __future__ import annotations

import dis
import functools
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType

from numfuse.errors import NOWHERE, Source

_PACKAGE = os.path.dirname(__file__) + os.sep
GENERATED = _PACKAGE + "<guards>"  # the file name of code that numfuse writes


def user_frames(outermost: FrameType | None = None) -> Iterator[FrameType]:
    """The frames outside numfuse, from the innermost up to `outermost`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not outermost:
        if not frame.f_code.co_filename.startswith(_PACKAGE):
            yield frame
        frame = frame.f_back


def user_source() -> Source:
    return next((Source(frame.f_code.co_filename, frame.f_lineno) for frame in user_frames()), NOWHERE)


def in_try(outermost: FrameType | None) -> bool:
    """Whether a `try` or `with` block of the user's would see an exception raised now."""
    return any(frame.f_lasti in span for frame in user_frames(outermost) for span in _protected(frame.f_code))


@functools.lru_cache(maxsize=1024)
def _protected(code: CodeType) -> list[range]:
    if dis.opmap["PUSH_EXC_INFO"] not in code.co_code[::2]:
        return []  # comprehensions and generators have entries too, which only tidy up
    return [range(entry.start, entry.end) for entry in dis.Bytecode(code).exception_entries]  # type: ignore[attr-defined]
