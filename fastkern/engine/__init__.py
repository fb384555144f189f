"""Compiled tile loops and the pool that runs them. Arrays here are float64, and finite."""
