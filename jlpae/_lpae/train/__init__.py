"""The constrained training that every method ends in."""
