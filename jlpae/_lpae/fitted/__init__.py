"""All that a fitted model does."""
