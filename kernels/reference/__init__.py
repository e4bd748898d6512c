"""The NumPy backend: the maths in plain form, the oracle of the tests and the baseline."""
