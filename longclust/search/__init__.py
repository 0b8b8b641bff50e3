"""The search for the best model at each number of clusters."""
