"""Normal or Student trajectories with a structured covariance."""
