"""The rarely changed settings of the estimator."""

import dataclasses

from jlpae._support.errors import check_choice, check_integer, check_number

DEFAULT_PRECISION = 1e-3  # the authors' α and ε, which they chose for 400 rows
AUTHORS_ROWS = 400


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The priors of `jlpae.LLLVM`, and how hard its solvers try.

    Parameters
    ----------
    data_scale : float or None
        The centred data is divided by one number so that its largest magnitude is this. The
        priors have fixed weights, so it matters: too large a value collapses the map to a point.
        None is 1 up to 400 rows. Beyond, it grows as far as needed to keep neighbours 0.25 apart,
        and at most to n / 400. After a collapse, a fifth of that is tried, and then a 25th.
    alpha : float or None
        α, the pull of the coordinates towards 0. None is 0.001 up to 400 rows, and falls as 1/n
        beyond, as the graph's lowest frequencies do.
    epsilon : float or None
        ε, the pull of the sum of the local maps towards 0. None is 0.001 up to 400 rows, and
        falls as 1/n² beyond, which keeps the prior on their average the same.
    learn_alpha : bool
        Update α in every step. Only the exact solver can.
    anneal : bool
        With ``n_steps="auto"``, also try a fit in which γ starts low, and keep the one with the
        higher ELBO. It is skipped by the sparse solver, where graphs are compared, and with under
        three columns for each dimension of the map.
    n_chains : int
        Of the sampler.

    Examples
    --------
    >>> Settings(data_scale=0.3)
    Settings(data_scale=0.3, alpha=None, epsilon=None, learn_alpha=False, anneal=True, n_chains=3)
    """

    data_scale: float | None = None
    alpha: float | None = None
    epsilon: float | None = None
    learn_alpha: bool = False
    anneal: bool = True
    n_chains: int = 3

    def __post_init__(self) -> None:
        check_choice("learn_alpha", self.learn_alpha, (False, True))
        check_choice("anneal", self.anneal, (False, True))
        check_integer("n_chains", self.n_chains)
        for name in ("data_scale", "alpha", "epsilon"):
            if getattr(self, name) is not None:
                check_number(name, getattr(self, name))


def prior_precisions(settings: Settings, n_rows: int) -> tuple[float, float]:
    """α and ε for this many rows."""
    shrink = min(1.0, AUTHORS_ROWS / n_rows)
    return (
        float(settings.alpha or DEFAULT_PRECISION * shrink),
        float(settings.epsilon or DEFAULT_PRECISION * shrink**2),
    )
