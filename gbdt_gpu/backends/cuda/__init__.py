"""The CUDA backend: CuPy arrays and numba-cuda kernels."""
