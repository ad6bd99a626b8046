"""A GPU for machines that have none.

The real backend runs over a stand-in for CuPy (`driver`, `arrays` and `heap`), and its kernels run
as the PTX that the real compiler made of them (`kernels` and `ptx`).
"""
