"""Lazy arrays, and the lazy forms of NumPy's functions. Importing a module registers its forms."""

from numfuse.arrays import (  # noqa: F401
    calculus,
    creation,
    elementwise,
    grids,
    indexing,
    joining,
    matrices,
    opaque,
    products,
    reductions,
    searching,
    shapes,
    statistics,
    ufuncs,
)
