"""SIMD routines, and the layer of Python operators in which they are written."""
