"""Kernel specs to kernel IR for a GPU, where a task is a workgroup of threads."""
