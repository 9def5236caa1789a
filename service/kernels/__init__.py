"""Arithmetic on blocks, in NumPy alone."""
