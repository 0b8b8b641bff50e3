"""Optimizers (EM, Newton's method and Lloyd's algorithm), their initial values and subsamples."""
