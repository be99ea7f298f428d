"""The lowering rules of NumPy's functions, and of the few from SciPy: one module for each family."""
