"""Numerical methods that take functions, and know nothing of kernels."""
