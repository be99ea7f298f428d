"""Finds the files that a path, a glob or a folder names, and their formats."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from typing import Any

from numfuse.datasets.errors import FileError
from numfuse.datasets.files import Arrow, File, Npz, Parquet, Root
from numfuse.datasets.text import Csv

_FORMATS: dict[str, type[File]] = {".parquet": Parquet, ".parq": Parquet, ".pq": Parquet, ".npz": Npz}
_FORMATS |= dict.fromkeys((".arrow", ".arrows", ".feather", ".ipc"), Arrow) | {".root": Root}
_FORMATS |= dict.fromkeys((".csv", ".tsv", ".tab", ".txt", ".csv.gz", ".tsv.gz"), Csv)
_TREE = re.compile(r"(.*\.root):(.+)", re.IGNORECASE)


def is_paths(source: Any) -> bool:
    items = source if isinstance(source, list | tuple) else [source]
    return all(isinstance(item, str | os.PathLike) for item in items)


def find_files(source: Any) -> list[tuple[str, str | None]]:
    """Each file with the name of its tree, if one is given. A glob's files are sorted by name."""
    found: list[tuple[str, str | None]] = []
    for pattern in map(os.fspath, source if isinstance(source, list | tuple) else [source]):
        match = _TREE.fullmatch(pattern)
        pattern, tree = match.groups() if match else (pattern, None)
        pattern = os.path.expanduser(pattern)
        if os.path.isdir(pattern):
            inside = glob.glob(os.path.join(glob.escape(pattern), "**"), recursive=True)
            paths = [path for path in inside if _format_of(path)]
        else:
            paths = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not (paths := sorted(filter(os.path.isfile, paths))):
            raise FileNotFoundError(f"prepare: no file matches {pattern!r} in {os.getcwd()}")
        found += [(path, tree) for path in paths]
    if not found:
        raise ValueError("prepare: the list of paths is empty")
    return found


def shards_of(path: str, tree: str | None) -> Sequence[File]:
    kind = _format_of(path)
    if kind is None:
        raise FileError(f"{path} is of no known format. Its name has to end in one of {', '.join(_FORMATS)}.")
    return (Root(path, tree) if kind is Root else kind(path)).shards()


def _format_of(path: str) -> type[File] | None:
    return next((kind for suffix, kind in _FORMATS.items() if path.lower().endswith(suffix)), None)
