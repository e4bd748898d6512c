"""The work on one block of rows, as Numba functions under the names of the NumPy backend."""
