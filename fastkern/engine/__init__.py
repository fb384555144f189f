"""Compiled tile loops and the scheduler that runs them. Nothing here checks its input."""
