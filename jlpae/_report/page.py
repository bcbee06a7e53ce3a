"""Putting the page together. Every text from the user's files is escaped here or in the script."""

import json
import math
import string
from html import escape
from importlib import resources
from types import ModuleType

from matplotlib.figure import Figure

from jlpae import __version__, plot
from jlpae._report.content import Quality, Report
from jlpae._report.figures import data_url, distance_figure
from jlpae._report.points import describe_points
from jlpae._support.atomic import PathLike, atomic_path, check_writable
from jlpae._support.errors import InputError, import_extra

# Each figure's meaning, and whether higher is better.
_FIGURES = {
    "accuracy": ("Share of the labels that a vote of the 10 nearest on the map gets right", True),
    "accuracy_in_data": ("The same in the data itself, which a map can hardly beat", True),
    "trustworthiness": ("Neighbours on the map are near in the data", True),
    "continuity": ("Neighbours in the data are near on the map", True),
    "recall": ("Share of the true neighbours that the map keeps", True),
    "local": ("Short distances agree (correlation)", True),
    "density": ("Dense and sparse regions stay so (correlation)", True),
    "global": ("All distances keep their order (rank correlation)", True),
    "mrre_zx": ("Rank error of the neighbours on the map", False),
    "mrre_xz": ("Rank error of the neighbours in the data", False),
    "reconstruction": ("Share of the variance lost on the way back from the map", False),
}


def check_report(path: PathLike) -> None:
    """Raise now if a report could not be written later."""
    if not str(path).lower().endswith((".html", ".htm")):
        raise InputError(f"Cannot write {path}: a report's name must end in .html.")
    _import_plotly()
    check_writable(path)


def write_report(path: PathLike, report: Report) -> None:
    curves = plot.history(report.history, report.constraints, figure=Figure())
    page = string.Template(_resource("page.html")).substitute(
        title=escape(report.title),
        version=__version__,
        facts="".join(f"<dt>{escape(k)}</dt><dd>{escape(v)}</dd>" for k, v in report.facts.items()),
        verdicts="".join(
            f'<li class="{"good" if good else "bad"}">{escape(text)}</li>'
            for good, text in report.verdicts
        ),
        map_note=escape(report.map_note),
        quality_note=escape(report.quality.rows),
        quality=_quality_rows(report.quality),
        distances=data_url(distance_figure(report.distances)),
        curves=data_url(curves),
        # Without a literal <, no text can close the script element.
        points=json.dumps(describe_points(report), allow_nan=False).replace("<", "\\u003c"),
        style=_resource("page.css"),
        plotly=_import_plotly().get_plotlyjs(),
        script=_resource("page.js"),
    )
    with atomic_path(path) as temporary:
        temporary.write_text(page, "utf-8", errors="replace")


def _quality_rows(quality: Quality) -> str:
    rows = []
    for name, (meaning, higher) in _FIGURES.items():
        if name not in quality.figures:
            continue
        pair = [figures.get(name, math.nan) for figures in (quality.figures, quality.pca_figures)]
        ours, theirs = (round(value if higher else -value, 3) for value in pair)
        cells = _cell(pair[0], best=ours > theirs) + _cell(pair[1], best=theirs > ours)
        direction = "higher" if higher else "lower"
        rows.append(f"<tr><th>{name}</th>{cells}<td>{direction}</td><td>{meaning}</td></tr>")
    return "\n".join(rows)


def _cell(value: float, *, best: bool) -> str:
    text = "–" if math.isnan(value) else f"{value:.3f}"
    return f'<td class="number{" best" if best else ""}">{text}</td>'


def _import_plotly() -> ModuleType:
    return import_extra("plotly.offline", extra="report", purpose="A report")


def _resource(name: str) -> str:
    return resources.files("jlpae._report").joinpath(name).read_text("utf-8")
