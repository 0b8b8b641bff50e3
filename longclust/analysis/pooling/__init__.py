"""Clustering multiply imputed data, and pooling the fits."""
