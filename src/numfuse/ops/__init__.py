"""Scalar operations: one record each, expanded into a few native operations."""
