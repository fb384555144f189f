"""Kernel regularized least squares.

The words used here:

- A *row* is a row of the user's X. An *observation* is a row together with any copies of it.
- A *point* is a distinct value of x. Its *mass* is its observations' total weight, and its *target* their mean y.
- The *trend* T is the columns that go unpenalised: absorbed levels and, for average effects, a linear function of x.

Every vector is scaled by √mass, which makes the smoother symmetric. R, the *residual maker*, is the identity minus
the smoother; without a trend, R = λ·(K + λ)⁻¹. The diagonal of R, one minus the leverage, is a point's *slack*. The
diagonal of R² is its *noise share*: the part of the noise variance that is left in its residual.
"""
