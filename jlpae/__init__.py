"""Maps of data that keep its local distances.

Names load on first use, so importing the package touches no device and changes no JAX setting.
"""

import importlib
from typing import Any

__version__ = "0.1.0"

_SUBMODULES = ("datasets", "lllvm", "metrics", "plot")
_HOMES = {
    "pairwise_distances": "_math.distances",
    "cknn_graph": "_math.graphs",
    "knn_graph": "_math.graphs",
    "spanning_tree_graph": "_math.graphs",
    "masked_distance_loss": "_math.losses",
    "local_distance_loss": "_math.losses",
    "sne_loss": "_math.losses",
    "Constraint": "_math.constraints",
    "lagrange_multipliers": "_math.constraints",
    "lagrangian": "_math.constraints",
    "MLP": "_models.networks",
    "ConvEncoder": "_models.networks",
    "ConvDecoder": "_models.networks",
    "Prior": "_models.priors.base",
    "NormalPrior": "_models.priors.normal",
    "RealNVPPrior": "_models.priors.realnvp",
    "VampPrior": "_models.priors.vamp",
    "HierarchicalPrior": "_models.priors.hierarchical",
    "AutoEncoder": "_models.autoencoder",
    "make_trainer": "_training.trainer",
    "data_parallel": "_training.parallel",
    "Settings": "_fitting.settings",
    "FitWarning": "_support.errors",
    "LPAE": "_estimators.lpae",
    "LLLVM": "_estimators.lllvm",
    "load": "_estimators.loading",
}

__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
