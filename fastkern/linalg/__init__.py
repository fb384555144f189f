"""The linear algebra that NumPy lacks. Nothing here knows of kernels."""
