"""Loops and branches on small arrays to kernel IR, as one kernel for one thread."""
