"""What a dataset raises."""

import difflib
from collections.abc import Iterable
from typing import Any


class StreamingError(ValueError):
    """A function needs all the rows at once, but the dataset is streamed or spread over a cluster."""


class MissingColumn(KeyError):
    def __str__(self) -> str:  # a KeyError would show the message in quotes
        return str(self.args[0])


def missing_column(name: Any, names: Iterable[Any], where: str) -> KeyError:
    known = {str(each).casefold(): each for each in names}
    near = [known[key] for key in difflib.get_close_matches(str(name).casefold(), known, 5, 0.5)]
    some = ", ".join(map(repr, near or list(known.values())[:20]))
    hint = f"Near names: {some}." if near else f"It has {some}{' and more' * (len(known) > 20)}."
    return MissingColumn(f"{where} has no column {name!r}. {hint}")


class FileError(ValueError):
    """A file is corrupt, does not match the others, or has changed."""


class Revised(FileError):
    """A shard has met rows that change how its earlier ones are read. Reading has to start again."""
