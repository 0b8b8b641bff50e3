"""The labelled array of trajectories, and the standardized blocks that models read from it."""
