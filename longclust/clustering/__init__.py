"""Partitions, criteria, the choice of k and the result."""
