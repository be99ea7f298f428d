"""The lazy array, and the lowering rules of NumPy's functions. Importing a module registers its rules."""

from numfuse.arrays import number_rules, padded  # noqa: F401
from numfuse.arrays.numpy import (
    calculus,  # noqa: F401
    creation,  # noqa: F401
    elementwise,  # noqa: F401
    fourier,  # noqa: F401
    grids,  # noqa: F401
    indexing,  # noqa: F401
    joining,  # noqa: F401
    linalg,  # noqa: F401
    matrices,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
    searching,  # noqa: F401
    segments,  # noqa: F401
    shapes,  # noqa: F401
    sorting,  # noqa: F401
    statistics,  # noqa: F401
    ufuncs,  # noqa: F401
)
