"""The rules for `Padded` arrays. Importing a module registers its rules."""

from numfuse.arrays.padded import creation, elementwise, joining, reductions, statistics, subscripts  # noqa: F401
