"""Priors over the latent space: subclasses of `base.Prior`, with a file for each learned one."""
