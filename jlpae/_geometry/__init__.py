"""Geometry on the host, in NumPy and SciPy: sparse graphs, paths and classical scaling."""
