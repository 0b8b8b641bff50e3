"""Time-to-event analysis by cluster: survival curves, hazard ratios and risks."""
