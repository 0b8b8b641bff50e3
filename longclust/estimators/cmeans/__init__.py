"""Fuzzy and kernel c-means on complete data. `points` always has shape (feature, point)."""
