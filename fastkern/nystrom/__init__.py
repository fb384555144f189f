"""Landmarks and the Nyström feature map, which kernel PCA and regression share."""
