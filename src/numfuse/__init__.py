"""numfuse runs unmodified NumPy code as fused native kernels."""
