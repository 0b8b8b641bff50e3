"""After clustering: stability, covariates, survival and agreement."""
