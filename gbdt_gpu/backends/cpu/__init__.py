"""The CPU backend: NumPy arrays and Numba loops."""
