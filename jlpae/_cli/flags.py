"""The flags, in the sections of --help. One that was not typed is None."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Argument, Option

SECTIONS = ("Options", "Columns", "The map", "Training", "Cytometry", "Text files")


def flag(
    help: str, metavar: str | None = None, *names: str, default: Any = None, **more: Any
) -> Any:
    return Option(default, *names, help=help, metavar=metavar, **more)


def typed(flags: "Reading | Method | Given") -> dict[str, Any]:
    return {name: value for name, value in flags._asdict().items() if value is not None}


_columns, _map, _training, _cytometry, _text = (
    functools.partial(flag, rich_help_panel=section) for section in SECTIONS[1:]
)
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file that `jlpae fit` wrote.")]
Data = Annotated[
    list[str], Argument(metavar="DATA", help="Files, folders, or the name digits or swiss-roll.")
]
Latents = Annotated[str, Argument(metavar="LATENTS", help="As `transform` writes them.")]
_OUTPUT = "The file to write, in the format of its ending. A table can go to - as CSV."
Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help=_OUTPUT)]
FEATURES = flag("Put the rows' feature values in the report.", None, "--features")
PLOT = flag("Draw the map (.png, .pdf or .svg).", "FILE")
SEED = flag("Fixes every random choice.  [default: 0]", "N", min=0, max=2**31 - 1)


class Reading(NamedTuple):
    """How DATA is read."""

    label: str | None = _columns("The column that colours pictures.", "NAME")
    columns: list[str] | None = _columns("The features: names, positions, jan:dec or pc*.", "A,B")
    exclude: list[str] | None = _columns("Columns to carry but not use.", "A,B")
    categories: list[str] | None = _columns("Columns of text or codes to map too.", "A,B")
    batch: str | None = _columns("The column of runs or donors to correct for.", "NAME")
    missing: Literal["error", "drop", "mean"] | None = _columns(
        "Refuse missing cells, drop their rows, or fill them.  [default: error]"
    )
    key: str | None = _columns("The sheet, array or obsm entry to read.", "NAME")
    transpose: bool | None = _columns("Map the file's columns, not its rows.")
    labels: Path | None = _columns("A second file, with labels for the rows in order.", "FILE")
    compensate: bool | None = _cytometry("Undo the file's spillover.  [default: if it is raw]")
    arcsinh: float | None = _cytometry(
        "Take arcsinh(x / COFACTOR); 0 does not.  [default: 150 if raw]", "COFACTOR", min=0
    )
    header: bool | None = _text("Whether a table has column names.")
    decimal: Literal[".", ","] | None = _text("A table's decimal mark.")
    encoding: str | None = _text("A text file's encoding.", "NAME")
    quotes: bool | None = _text("Whether quotes enclose cells, or are plain text.")
    keep_summaries: bool | None = _text("Take Total and Mean for data.", None, "--keep-summaries")


class Method(NamedTuple):
    """The estimator and its parameters."""

    dim: int | None = flag("Dimensions of the map.  [default: 2]", "N", min=1)
    seed: int | None = SEED
    metric: (
        Literal["euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming"] | None
    ) = _map("Distance in the data.  [default: euclidean]")
    standardize: bool | None = _map("Scale columns to variance 1.  [default: if on unlike scales]")
    normalize_counts: bool | None = _map(
        "Scale rows to one sum; log1p.  [default: counts of genes]"
    )
    neighbors: int | None = _map("k of the graph.  [default: 9]", "K", min=1)
    neighbor_emphasis: float | None = _map("0 keeps distances; 1, neighbours.", "X", min=0, max=1)
    density_weight: float | None = _map("1 keeps true density; 0 evens it.", "X", min=0, max=1)
    label_weight: float | None = _map("How far --label shapes the map; try 0.5.", "X", min=0, max=1)
    prior: Literal["none", "normal", "realnvp", "vamp", "vhp"] | None = _map(
        "A prior makes the model generative, for `jlpae sample`."
    )
    encoder: Literal["anchors", "network"] | None = _map(
        "Anchors show clusters; a network keeps distances.  [default: by the data]"
    )
    method: Literal["lpae", "lllvm"] | None = _map(
        "The auto-encoder, or the Bayesian model for small data.  [default: lpae]"
    )
    steps: int | None = _training("Training steps.", "N", min=1)
    devices: int | None = _training("Accelerators to train on.", "N", min=1)
    graph: Literal["cknn", "knn", "vr", "sne", "none"] | None = _training(
        "Whose distances to keep.  [default: cknn; knn for lllvm]"
    )
    recipe: Literal["auto", "paper"] | None = _training("Our best recipe, or the published one.")
    architecture: Literal["auto", "swiss_roll", "mocap", "coil20", "cifar10"] | None = _training(
        "The networks; cifar10 is convolutional."
    )
    reconstruction_bound: float | None = _training("The share of variance that may be lost.", "X")
    topology_bound: float | None = _training("With a prior: the edges' squared error allowed.", "X")
    learn_graph: bool | None = _training("For lllvm: remove the graph's shortcuts.  [default: on]")
    solver: Literal["auto", "exact", "sparse", "gibbs"] | None = _training(
        "For lllvm: gibbs samples error bars, as auto does on up to 300 rows."
    )


class Outputs(NamedTuple):
    """What a fit writes."""

    output: Path = flag("The model file to write.", "MODEL", "--output", "-o", default=...)
    plot: Path | None = PLOT
    embedding: Path | None = flag("Write the rows' coordinates.", "FILE")
    report: Path | None = flag("Write an HTML report.", "FILE")


class Given(NamedTuple):
    """What a fit is given beside its data."""

    warm_start: Path | None = _map("A model to update, with DATA's old and new rows.", "MODEL")
    init: str | None = _map("A layout of the rows to start from.", "FILE")
    distances: str | None = _map("Your own graph: .npz, .npy, or a key of DATA's obsp.", "FILE")
    holdout: float | None = _training(
        "Keep rows out, to judge the map.  [default: 0; 0.1 with --report]", "SHARE", min=0, max=0.5
    )
    checkpoint_dir: Path | None = _training("Save progress here, and resume from it.", "FOLDER")
    features: bool = FEATURES
