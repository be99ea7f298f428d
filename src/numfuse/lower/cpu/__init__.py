"""Kernel specs to kernel IR for a CPU, where a task is one thread that works on SIMD packets."""
