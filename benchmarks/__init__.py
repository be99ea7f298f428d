"""Benchmarks of numfuse. Run each from the repository root, as `python -m benchmarks.compare`."""
