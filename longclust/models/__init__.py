"""The parts of a mixture model: outcome distributions, mixing proportions and assignment."""
