"""The locally linear latent variable model (Park et al. 2015) as pure functions.

`prepare` runs once on the host. Variational EM is `init`, `step` and `elbo`, and the sampler is
`gibbs_init` and `gibbs_step`. All of these are pure and work under `jax.jit`. They need
float64, so call them inside ``with lllvm.float64():``. The noise precision V⁻¹ of
the paper is γI. `jlpae.LLLVM` is the ready-made loop.

Examples
--------
>>> import jax
>>> import numpy as np
>>> from jlpae import lllvm
>>> t = np.linspace(-1, 1, 30)[:, None]
>>> y = np.hstack([t, t**2 - np.mean(t**2)])
>>> chain = np.eye(30, k=1) + np.eye(30, k=-1)
>>> with lllvm.float64():
...     problem = lllvm.prepare(y, chain)
...     step = jax.jit(lllvm.step)
...     state, first = step(jax.jit(lllvm.init)(problem, t), problem)
...     state, second = step(state, problem)
...     bool(second.elbo > first.elbo)
True
"""

from jlpae.lllvm._covariance import variational_covariance
from jlpae.lllvm._device import float64
from jlpae.lllvm._exact import State, StepInfo, elbo, init, step
from jlpae.lllvm._gibbs import GibbsInfo, GibbsState, gibbs_init, gibbs_step
from jlpae.lllvm._problem import prepare
from jlpae.lllvm._settings import Settings

__all__ = [
    "GibbsInfo",
    "GibbsState",
    "Settings",
    "State",
    "StepInfo",
    "elbo",
    "float64",
    "gibbs_init",
    "gibbs_step",
    "init",
    "prepare",
    "step",
    "variational_covariance",
]
