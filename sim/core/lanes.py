"""The width of a vector register, which options need before Numba is loaded."""

LANES = 16
"""The output widths of `dense` are multiples of this."""
