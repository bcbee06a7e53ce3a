"""Priors over the latent space: one file each, all subclasses of `base.Prior`."""
