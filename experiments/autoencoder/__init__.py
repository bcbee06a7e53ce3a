"""Experiments on the auto-encoders."""
