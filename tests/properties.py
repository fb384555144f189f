"""Hypothesis, seeded and quick. It stays out of conftest.py, as its compiled part does not load under Wine 8."""

from hypothesis import given, settings, strategies

__all__ = ["given", "settings", "strategies"]

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
