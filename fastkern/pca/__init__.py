"""Kernel principal components: Nyström and exact fits, and the projector that both return."""
