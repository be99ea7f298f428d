"""Reads files and other libraries' tables as shards, which give batches of NumPy columns."""
