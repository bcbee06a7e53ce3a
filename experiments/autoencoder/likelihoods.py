"""Held-out log-likelihoods of binarised MNIST under each prior, beside a plain VAE of one size."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd

import jlpae
from experiments.common import QUICK_STEPS, SCORES, split
from experiments.pages import formatted

_SIZE, _HIDDEN, _BATCH_ROWS, _STEPS, _TEST_ROWS, _DRAWS = 16, (256,), 128, 3000, 1000, 128
_TOPOLOGY_BOUND = 0.02
_PRIORS = {
    "normal": lambda d: jlpae.NormalPrior(_SIZE),
    "realnvp": lambda d: jlpae.RealNVPPrior(_SIZE, width=64, depth=2),
    "vamp": lambda d: jlpae.VampPrior(_SIZE, (d,), 64, widen=True),
    "vhp": lambda d: jlpae.HierarchicalPrior(_SIZE, (64, 64), n_density_samples=16),
}
TRIALS = [{"graph": "none", "prior": "normal"}, *({"graph": "cknn", "prior": p} for p in _PRIORS)]
QUICK = [{"graph": "cknn", "prior": "normal", "data": "digits", "n_steps": QUICK_STEPS}]


def trial(graph: str, prior: str, data: str = "mnist", n_steps: int = _STEPS) -> dict[str, Any]:
    train, test = split(data)
    train, test = (np.float32(rows > train.max() / 2) for rows in (train, test[:_TEST_ROWS]))
    d, key = train.shape[1], jax.random.key(0)
    networks = jlpae.MLP(_HIDDEN, 2 * _SIZE), jlpae.MLP(_HIDDEN, d)
    model = jlpae.AutoEncoder(*networks, _PRIORS[prior](d), 0.3, likelihood="bernoulli")
    variables, topology = _trained(key, model, train, graph == "cknn", n_steps)
    nats = jax.jit(lambda x: model.apply(variables, key, x, _DRAWS, method="log_likelihood"))(test)
    scores = jlpae.metrics.evaluate(test, np.asarray(model.apply(variables, test).z))
    return {
        "log_likelihood": float(nats.mean()),
        "standard_error": float(nats.std() / np.sqrt(len(nats))),
        "topology": topology,
        **{name: scores[name] for name in ("trustworthiness", "local")},
    }


def _trained(key: jax.Array, model: Any, x: np.ndarray, has_graph: bool, n_steps: int) -> Any:
    """On the ELBO: the error is in nats (`variance=1`), and its multiplier is held at 1."""
    constraints = {"reconstruction": jlpae.Constraint(0.0, rate=0.0)}
    if has_graph:
        constraints["topology"] = jlpae.Constraint(_TOPOLOGY_BOUND, 0.01 / _TOPOLOGY_BOUND, 100.0)
    optimizer = optax.adam(optax.cosine_decay_schedule(4e-3, n_steps), b2=0.99)
    graph_fn = "cknn" if has_graph else None
    trainer = jlpae.make_trainer(model, optimizer, constraints, graph_fn=graph_fn)

    @jax.jit
    def run(x: jax.Array) -> Any:
        def step(state: Any, key: jax.Array) -> Any:
            batch_key, step_key = jax.random.split(key)
            return trainer.step(step_key, state, jax.random.choice(batch_key, x, (_BATCH_ROWS,)))

        return jax.lax.scan(step, trainer.init(key, x, 1.0), jax.random.split(key, n_steps))

    state, infos = run(jnp.asarray(x))
    return state.variables, float(infos.topology[-50:].mean()) if has_graph else None


def table(results: pd.DataFrame) -> pd.DataFrame:
    names = np.where(results["graph"] == "none", "plain VAE", "CkNN, " + results["prior"])
    columns = {
        "log_likelihood": ("log-likelihood (nats)", ".1f"),
        "standard_error": ("standard error", ".1f"),
        "topology": ("topology loss", ".3f"),
        **{name: SCORES[name] for name in ("trustworthiness", "local")},
    }
    return formatted(results.set_index(pd.Index(names, name="model")), columns)
