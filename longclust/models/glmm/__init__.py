"""Generalised linear mixed models: a latent curve for each subject, and a family of responses."""
