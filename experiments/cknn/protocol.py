"""Fitting and scoring one of the paper's models, which are named as in its tables: NVP-CkNN."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import jlpae
from experiments.common import QUICK_STEPS, embed_in_a_process, timed_fit
from experiments.pictures import shown
from experiments.records import Record, pack

DEFAULT, UMAP = "jlpae default", "AE-UMAP"
PRIORS = {"AE": None, "VAE": "normal", "NVP": "realnvp", "VHP": "vhp", "VAMP": "vamp"}
_HEADINGS = {
    "mrre_zx": "MRRE z→x",
    "mrre_xz": "MRRE x→z",
    "continuity": "continuity",
    "trustworthiness": "trustworthiness",
    "correlation": "correlation",
}
_SETTINGS = {field.name for field in dataclasses.fields(jlpae.Settings)}
_EARLY_STEPS = 200


class Task(NamedTuple):
    architecture: str
    train: np.ndarray
    test: np.ndarray
    correlation_fn: Callable[[np.ndarray], float] | None = None  # of the test rows' map
    n_components: int = 2
    scored_together: int | None = None  # the test rows of one batch; by default all


def trials(models: Iterable[str], settings_fn: Callable[[str], Record]) -> list[Record]:
    """The default and ParametricUMAP take no settings."""
    return [
        {"model": model, "seed": 0} | ({} if model in (DEFAULT, UMAP) else settings_fn(model))
        for model in models
    ]


def longer(trial: Record, **others: int) -> Record:
    """The settings that lift our short schedule. The paper does not give its number of steps."""
    return {"n_steps": 20_000, **others} if "n_steps" in trial else {}


def quick(*models: str) -> list[Record]:
    """Trials on a few rows that need no data files."""
    small = {"n_steps": QUICK_STEPS, "batch_size": 16, "n_draws": 2, "quick": True}
    small["n_starts"] = 2
    bounds = {"reconstruction_bound": 1.0, "topology_bound": 1.0}
    return [
        {"model": model, "seed": 0, **small} | (bounds if has_prior(model) else {})
        for model in models
    ]


def has_prior(model: str) -> bool:
    return PRIORS.get(model.partition("-")[0]) is not None


def fit(task: Task, model: str, seed: int, n_starts: int = 1, **parameters: Any) -> jlpae.LPAE:
    """Of several random starts, the one with the lowest early training loss goes on (A.2)."""
    if model != DEFAULT:
        kind, _, graph = model.partition("-")
        rare = {name: parameters.pop(name) for name in _SETTINGS & set(parameters)}
        parameters |= {
            "recipe": "paper",
            "architecture": task.architecture,
            "prior": PRIORS[kind],
            "graph": graph.lower() or None,
            "settings": jlpae.Settings(**rare),
        }
    parameters["n_components"] = task.n_components

    def early_loss(start: int) -> float:
        stop = [lambda record: record["step"] >= _EARLY_STEPS]
        early, _ = timed_fit(task.train, stop, random_state=start, **parameters)
        return early.history_["topology"][-1]

    if n_starts > 1:
        seed = min(range(seed * n_starts, (seed + 1) * n_starts), key=early_loss)
    return timed_fit(task.train, random_state=seed, **parameters)[0]


def measure(task: Task, model: str, seed: int, n_draws: int = 50, **parameters: Any) -> Record:
    """The scores, and what the figures need. A model with a prior is scored on posterior draws."""
    if model == UMAP:
        arrays = embed_in_a_process("ParametricUMAP", seed, task.train, task.test)
        if arrays is None:
            return {"skipped": "not installed"}
        return _scores(task, [arrays["z"]]) | {"map": pack(arrays["z"])}
    fitted = fit(task, model, seed, **parameters)
    z = fitted.transform(task.test)
    draws = [z]
    if fitted.prior:
        shape = (n_draws, *z.shape)
        draws = list(np.random.default_rng(seed).normal(z, fitted.posterior_std(task.test), shape))
    results = _scores(task, draws)
    results["random_state"] = fitted.random_state
    results["unmet"] = [name for name, rule in fitted.constraints_.items() if not rule.met]
    results["last_batches"] = {name: float(row[-1]) for name, row in fitted.history_.items()}
    if task.n_components == 2:
        results["map"] = pack(z)
        if fitted.prior:
            results["prior_map"] = pack(fitted.sample(1024, seed, latent=True))
    if task.test.ndim == 4:
        images = {"restored": fitted.inverse_transform(shown(z))}
        if fitted.prior and task.n_components > 2:
            images["samples"] = fitted.sample(len(shown(z)), seed)
        results |= {name: pack(group.clip(0, 1), "u1") for name, group in images.items()}
    return results


def table(results: pd.DataFrame, published: Mapping[str, tuple[float, ...]]) -> pd.DataFrame:
    """Our figures, with the published ones in brackets."""
    rows = {}
    for row in in_order(results, published).to_dict("records"):
        model = row["model"]
        cells = {}
        theirs = dict(zip(_HEADINGS, published.get(model, ()), strict=False))
        for name, heading in _HEADINGS.items():
            if name in row:
                digits = 2 if name == "correlation" else 3
                ours = "skipped" if np.isnan(row[name]) else f"{row[name]:.{digits}f}"
                spread = row["std"][name] if isinstance(row["std"], dict) else 0
                ours += f" ± {spread:.{digits}f}" if round(spread, digits) else ""
                cells[heading] = ours + (f" [{theirs[name]:.{digits}f}]" if name in theirs else "")
        unmet = row.get("unmet")
        rows[model + " †" * (isinstance(unmet, list) and bool(unmet))] = cells
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Model")


def in_order(results: pd.DataFrame, published: Mapping[str, Any]) -> pd.DataFrame:
    """The trials that the paper's tables hold, in their order, and then our default."""
    main = results[results["figure"].isna()] if "figure" in results else results
    main = main.drop_duplicates("model", keep="last")
    places = {model: place for place, model in enumerate([*published, DEFAULT])}
    return main.sort_values("model", key=lambda models: models.map(places))


def _scores(task: Task, draws: list[np.ndarray]) -> Record:
    size = task.scored_together or len(task.test)
    scores = pd.DataFrame(
        jlpae.metrics.evaluate(task.test[start : start + size], z[start : start + size])
        | ({"correlation": task.correlation_fn(z)} if task.correlation_fn else {})
        for z in draws
        for start in range(0, len(z), size)
    )
    return scores.mean().to_dict() | {"std": scores.std(ddof=0).to_dict()}
