"""Profiles, imputation and visit alignment."""
