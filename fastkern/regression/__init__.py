"""Kernel regularized least squares.

With weights W, the fit works on rows scaled by √W, where the smoother S is symmetric. R = I − S
gives the residuals, and an entry of its diagonal is one minus a leverage.
"""
