"""Flax modules: networks, priors and the auto-encoder that joins them."""
