"""Tables, quantities and the description of the machine, as Markdown."""

import platform
import re
from importlib import metadata
from pathlib import Path

from benchmarks.measure import usable_cores


def table(header, rows):
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines)]
    lines.insert(1, ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])])
    return "\n".join(
        "| " + " | ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) + " |"
        for line in lines
    )


def number(value):
    """Three significant figures, with no exponent for large values."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if abs(seconds) >= scale:
            return f"{number(seconds / scale)} {unit}"
    return f"{number(seconds * 1e6)} µs"


def megabytes(count):
    return "n/a" if count is None else f"{count / 1e6:.1f} MB"


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    processor = model[1] if model else platform.processor()
    system = f"{platform.system()} {platform.machine()}"
    return f"{processor}, {usable_cores()} cores, {system}, Python {platform.python_version()}"


def version(package):
    try:
        return f"{package} {metadata.version(package)}"
    except metadata.PackageNotFoundError:
        return f"{package} (not installed)"
