"""Flax modules. Pickles of the first release name their files, so none of them may move."""
