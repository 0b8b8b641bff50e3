"""Densities of observed values given a normal latent value, and integrals over that value."""
