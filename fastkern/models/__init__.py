"""Bandwidths, landmarks and the Nyström feature map: what kernel PCA and regression share."""
