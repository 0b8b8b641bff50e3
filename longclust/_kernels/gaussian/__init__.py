"""Kernels of the Gaussian backend."""
