"""NVIDIA GPUs, through PTX and the CUDA driver."""
