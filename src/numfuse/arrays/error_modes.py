"""What NumPy and SciPy have been told to do about floating-point errors."""

from __future__ import annotations

import functools
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy._core._ufunc_config import _extobj_contextvar  # type: ignore[attr-defined]

error_state = _extobj_contextvar.get  # a new object for each `np.errstate`
# The latest filters that raised no RuntimeWarning. Guards compare with it, which is quicker than a call.
quiet_filters: list[Any] = [None]
_FOLLOW_THE_CONTEXT = getattr(sys.flags, "context_aware_warnings", False)


def warnings_raise() -> bool:
    """Whether a filter turns some RuntimeWarning into an error."""
    filters = warnings._get_filters() if _FOLLOW_THE_CONTEXT else warnings.filters  # type: ignore[attr-defined]
    if filters == quiet_filters:
        return False
    for action, message, category, module, line in filters:
        if issubclass(RuntimeWarning, category):
            if action == "error":
                return True
            if not (message or module or line):
                break
    if not _FOLLOW_THE_CONTEXT:
        quiet_filters[:] = filters
    return False


def raising_modes() -> Mapping[str, Any] | None:
    """`np.geterr()` if its warnings may raise, and otherwise None."""
    return _modes(error_state()) if warnings_raise() else None


def errors_matter() -> bool:
    """Whether NumPy has to do everything, as kernels cannot do what is asked."""
    return needs_numpy(_modes(error_state()))


def needs_numpy(modes: Mapping[str, Any]) -> bool:
    is_underflow_watched = modes.get("under") == "warn" and warnings_raise()
    return is_underflow_watched or not _AT_MOST_WARN.issuperset(modes.values())


_AT_MOST_WARN = frozenset({"ignore", "warn"})


@functools.lru_cache(maxsize=8)
def _modes(state: object) -> Mapping[str, Any]:
    return np.geterr()


def special_errors_matter() -> bool:
    """Whether `scipy.special`, which has been imported, is to report its errors."""
    actions = sys.modules["scipy.special"].geterr()
    del actions["memory"]  # which raises by default, and concerns no function that is compiled
    return any(action != "ignore" for action in actions.values())
