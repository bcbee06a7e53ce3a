"""Putting the page together. Every text of the user's is escaped here, or set as text by script."""

import base64
import io
import math
import string
from dataclasses import dataclass, field
from html import escape
from importlib import resources
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jlpae import __version__
from jlpae._data.units import Units
from jlpae._report import verdicts
from jlpae._report.points import describe_points
from jlpae._report.rows import Rows, as_mask
from jlpae._support.atomic import PathLike, atomic_path
from jlpae._support.errors import InputError, as_input_error, check_choice
from jlpae.metrics._distances import distance_blocks
from jlpae.metrics._judging import MIN_ROWS, N_NEIGHBORS, has_classes, judged_rows
from jlpae.plot import _style, history

_ERRORS = ("mrre_zx", "mrre_xz", "reconstruction")  # the figures of which lower is better
_SETTINGS = ["n_components", "graph", "prior", "n_neighbors", "metric", *Units._fields, "recipe"]
_NAMED_FEATURES = 40
_DISTANCE_ROWS, _MAX_PAIRS = 5000, 20_000


@dataclass(frozen=True)
class Report:
    """What `model.report` returns."""

    html: str = field(repr=False)

    def save(self, path: PathLike) -> None:
        """Write the page as one file."""
        if not str(path).lower().endswith((".html", ".htm")):
            raise InputError(f"Cannot write {path}: a report's name must end in .html.")
        with atomic_path(path) as temporary:
            temporary.write_text(self.html, "utf-8", errors="replace")

    def _repr_html_(self) -> str:
        # In a frame of its own, so that neither the page nor the notebook can disturb the other.
        return (
            '<iframe title="jlpae report" sandbox="allow-scripts allow-downloads" '
            f'style="width: 100%; height: 900px; border: 0" srcdoc="{escape(self.html)}"></iframe>'
        )


def make_report(
    data: Rows, columns: Any, features: bool, label: str | None, held_out: Any, title: str
) -> Report:
    check_choice("features", features, (False, True))
    model, table = data.model, _as_table(columns, data)
    if label is None:
        label = next((n for n, c in table.items() if _style.classes(c) and has_classes(c)), None)
    else:
        check_choice("label", label, list(table))
    judged, training, note = _split(data, held_out)
    labels = data.classes(table.get(label), judged)
    ours, by_pca = data.ask("evaluate", judged, labels), data.judge_pca(judged, training)
    if ours["n_rows"] < len(judged):
        note += f" The figures use a seeded sample of {ours['n_rows']:,}."
    found = [*verdicts.of_columns(data, counts=True), *verdicts.of_fit(model)]
    found.append(verdicts.of_decoder(ours, by_pca))
    if labels is not None:
        found.append(verdicts.of_accuracy(ours, labels))
        if getattr(model, "label_weight", 0) and len(judged) == len(data.all):
            found.append((False, verdicts.SUPERVISED))
    page = string.Template(_resource("page.html")).substitute(
        title=escape(title),
        version=__version__,
        verdicts="".join(
            f'<li class="{"good" if good else "bad"}">{escape(text)}</li>'
            for good, text in sorted(found, key=lambda verdict: verdict[0])
        ),
        holds="every feature value of its rows" if features else "no row's feature values",
        quality_note=note,
        **{name: _cells(name, ours[name], by_pca[name]) for name in by_pca},
        distances=_data_url(distances(data)),
        curves=_data_url(_training_curves(model)),
        facts="".join(f"<dt>{k}</dt><dd>{escape(str(v))}</dd>" for k, v in _facts(data).items()),
        points=describe_points(data, table, label, features),
        style=_resource("page.css"),
        script="\n".join(map(_resource, ["data.js", "map.js", "page.js"])),
    )
    return Report(page)


def _as_table(columns: Any, data: Rows) -> pd.DataFrame:
    names = [columns] if isinstance(columns, str) else columns
    own: Any = getattr(data.X, "obs", data.X)
    if hasattr(own, "iloc") and isinstance(names, list) and len(names) < len(data.all):
        for name in names:
            check_choice("A name in columns", name, list(own))
        columns = own[names]
    elif columns is None:
        columns = pd.DataFrame(index=data.all)
    elif np.ndim(columns) == 1:
        columns = {getattr(columns, "name", None) or "label": columns}
    with as_input_error():
        table = pd.DataFrame(columns).rename(columns=str)
    if len(table) != len(data.all):
        raise InputError(f"columns has {len(table)} rows, but X has {len(data.all)}.")
    if table.columns.has_duplicates:
        raise InputError("Each of the columns needs a name of its own.")
    return table


def _split(data: Rows, held_out: Any) -> tuple[np.ndarray, np.ndarray, str]:
    """The rows to judge on, the rows to fit PCA on, and a sentence that says which they are."""
    which = (
        "rows given. They count as held out if the model was not trained on them. PCA is fitted "
        "on these very rows, which favours it."
    )
    if held_out is not None and len(held_out) < MIN_ROWS:
        which = "training rows; new rows will do worse. Fit with --holdout to see by how much."
    elif held_out is not None and not (mask := as_mask(held_out, len(data.all), "held_out")).all():
        note = f"Measured on {mask.sum():,} held-out rows. Neither the model nor PCA saw them."
        return data.all[mask], data.all[~mask], note
    return data.all, data.all, f"Measured on the {len(data.all):,} {which}"


def _facts(data: Rows) -> dict[str, Any]:
    settings = data.model.get_params(deep=False)
    settings |= {name: getattr(data.model, f"{name}_") for name in Units._fields}
    batches = getattr(data.model, "batches_", ())
    more = ", …" if len(data.names) > _NAMED_FEATURES else ""
    return {
        "model": type(data.model).__name__,
        **{name: settings[name] for name in _SETTINGS if name in settings},
        **({"corrected batches": len(batches)} if batches else {}),
        "rows": f"{len(data.all):,}",
        "features": f"{len(data.names):,}: {', '.join(data.names[:_NAMED_FEATURES])}{more}",
    }


def _cells(name: str, *pair: float) -> str:
    cells = ""
    for value, other in (pair, pair[::-1]):
        is_best = (round(value, 3) - round(other, 3)) * (-1 if name in _ERRORS else 1) > 0
        text = "–" if math.isnan(value) else f"{value:.3f}"
        cells += f'<td class="number{" best" if is_best else ""}">{text}</td>'
    return cells


def _training_curves(model: Any) -> Figure:
    if hasattr(model, "elbo_history_"):
        curves = {"step": np.arange(model.n_iter_) + 1, "ELBO": model.elbo_history_}
        return history(curves, figure=Figure())
    return history(model.history_, model.constraints_, figure=Figure())


def distances(data: Rows) -> Figure:
    """Data distance against map distance, from some rows to their neighbours and to all."""
    some = judged_rows(data.batched, _DISTANCE_ROWS)
    z = np.asarray(data.ask("transform", some), float)
    order = np.random.default_rng(0).permutation(len(some))
    in_data = next(distance_blocks(data.ask("standardized", some)[order], data.metric))[1]
    on_map = next(distance_blocks(z[order], "euclidean"))[1]
    m, n = in_data.shape
    k = min(N_NEIGHBORS, n - 1)
    nearest = np.argpartition(np.where(np.eye(m, n), np.inf, in_data), k - 1, axis=1)[:, :k]
    pairs = {
        f"Each row and its {k} nearest in the data": (np.repeat(range(m), k), nearest.ravel()),
        "Any two rows": np.triu_indices(m, 1, n),
    }
    figure = _style.new_figure(Figure(), (10, 4.2))
    for ax, (title, pair) in zip(figure.subplots(1, 2), pairs.items(), strict=True):
        shown = np.random.default_rng(0).permutation(len(pair[0]))[:_MAX_PAIRS]
        x, y = in_data[pair][shown], on_map[pair][shown]
        ax.scatter(x, y, s=5, alpha=np.clip(2500 / len(x), 0.15, 0.8), linewidths=0)
        ax.axline((0, 0), slope=1, color="black", linewidth=1, label="equal distance")
        # A few torn pairs should not squeeze the rest into a corner.
        right, top = (1.1 * np.quantile(d, 0.995) or 1 for d in (x, np.maximum(x, y)))
        ax.set(xlim=(0, right), ylim=(0, top), title=title)
        ax.set(xlabel="distance in the data", ylabel="distance on the map")
        _style.new_axes(ax).legend(frameon=False, loc="upper left")
    return figure


def _data_url(figure: Figure) -> str:
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _resource(name: str) -> str:
    return resources.files("jlpae._report").joinpath(name).read_text("utf-8")
