"""From results to the manual's tables and figures."""

import io
import re
from pathlib import Path
from types import ModuleType

import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

MANUAL = Path(__file__).parents[1] / "docs"
README = MANUAL.parent / "README.md"


def formatted(frame: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """These columns as text, each with its heading and format. One not measured is left out."""
    return pd.DataFrame(
        {
            heading: frame[name].map(f"{{:{style}}}".format, na_action="ignore")
            for name, (heading, style) in columns.items()
            if name in frame
        }
    )


def markdown(tables: pd.DataFrame | dict[str, pd.DataFrame]) -> str:
    """One table, or several with their titles."""
    if isinstance(tables, dict):
        return "\n\n".join(f"**{title}**\n\n{markdown(table)}" for title, table in tables.items())
    is_labelled = any(tables.index.names) or not pd.api.types.is_integer_dtype(tables.index)
    labels = [[str(label) for label in row] for row in tables.index.to_frame().values]
    names = [name or "" for name in tables.index.names] if is_labelled else []
    lines = [[*names, *map(str, tables.columns)], ["---"] * (len(names) + tables.shape[1])]
    for i, row in enumerate(tables.astype(object).values):
        shown = labels[i][: len(names)]
        if len(names) > 1 and i and labels[i][0] == labels[i - 1][0]:
            shown[0] = ""
        lines.append([*shown, *map(_cell, row)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def draw(name: str, experiment: ModuleType, results: pd.DataFrame, folder: Path) -> None:
    """Save what the experiment's functions `figure*` draw: each one figure, or several by name."""
    for key, figure_fn in vars(experiment).items():
        if key.startswith("figure"):
            drawn = figure_fn(results)
            several = drawn if isinstance(drawn, dict) else {key.partition("_")[2]: drawn}
            for part, figure in several.items():
                _save(figure, folder / f"{name.replace('.', '-')}{part and '-'}{part}.png")


def with_table(page: str, name: str, table: str) -> str:
    """Replace what stands between <!-- table NAME --> and <!-- end -->."""
    place = rf"(<!-- table {re.escape(name)} -->\n).*?(<!-- end -->)"
    return re.sub(place, lambda found: f"{found[1]}\n{table}\n\n{found[2]}", page, flags=re.DOTALL)


def update_manual(name: str, experiment: ModuleType, results: pd.DataFrame) -> None:
    table = markdown(experiment.table(results))
    for page in MANUAL.rglob("*.md"):
        text = page.read_text("utf-8")
        if (new := with_table(text, name, table)) != text:
            page.write_text(new, "utf-8")
    if hasattr(experiment, "headline"):
        table = markdown(experiment.headline(results))
        README.write_text(with_table(README.read_text("utf-8"), name, table), "utf-8")
    draw(name, experiment, results, MANUAL / "images")


def _save(figure: Figure, path: Path) -> None:
    picture = io.BytesIO()
    figure.savefig(picture, dpi=90)
    path.parent.mkdir(parents=True, exist_ok=True)
    # A palette makes the file about a third of the size.
    small = Image.open(picture).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)


def _cell(value: object) -> str:
    if pd.isna(value):
        return ""
    return f"{round(value, 4):.10g}" if isinstance(value, float) else str(value)
