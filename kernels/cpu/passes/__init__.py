"""The steps over one block of rows, as Numba functions under the names of the NumPy backend."""
