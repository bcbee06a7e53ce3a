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
        The centred data's largest magnitude, as the model sees it. None is 1 up to 400 rows.
        Beyond, it grows as far as needed to keep neighbours 0.25 apart, and at most to n / 400.
    alpha, epsilon : float or None
        α pulls the coordinates towards 0, and ε the sum of the local maps. None is 0.001 up to 400
        rows. Beyond, α falls as 1/n, as the graph's lowest frequencies do, and ε as 1/n², which
        keeps the prior on the maps' average the same.
    learn_alpha : bool
        Update α in every step. Only the exact solver can.
    anneal : bool
        Let the exact solver also try a fit in which γ starts low, and keep the higher ELBO.
    n_chains : int
        Of the sampler.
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
