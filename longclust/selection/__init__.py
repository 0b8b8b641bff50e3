"""Choosing the number of clusters, the kind of partition and the families."""
