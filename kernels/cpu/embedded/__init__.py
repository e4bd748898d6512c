"""A network as an argument of a user's own `@njit` function.

The user's code checks the sizes, and calls an entry in `entries.py` by an address that it finds in
the network's `Handle`. It holds no kernel and nothing of one shape.
"""
