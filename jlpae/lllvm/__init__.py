"""The locally linear latent variable model (Park et al. 2015) as pure functions.

`prepare` runs once on the host. Variational EM is `init`, `step` and `elbo`, and the sampler is
`gibbs_init` and `gibbs_step`. All of these are pure and work under `jax.jit`. They need
float64, so call them inside ``with lllvm.float64():``. The noise precision V⁻¹ of
the paper is γI. `jlpae.LLLVM` is the ready-made loop.
"""

from jlpae.lllvm._exact import State, StepInfo, elbo, init, step
from jlpae.lllvm._gibbs import GibbsInfo, GibbsState, gibbs_init, gibbs_step
from jlpae.lllvm._model import variational_covariance
from jlpae.lllvm._problem import Settings, float64, prepare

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
