"""The experiments of Chen, van der Smagt and Cseke (arXiv 2206.05909)."""
