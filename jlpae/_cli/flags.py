"""Arguments and flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from typer import Argument, Option


def flag(help: str, *names: str, metavar: str | None = None, **options: Any) -> Any:
    return Option(*names, help=help, metavar=metavar, **options)


ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file that `jlpae fit` wrote.")]
Data = Annotated[
    list[str], Argument(metavar="DATA", help="Files, folders, or the name digits or swiss-roll.")
]
Output = Annotated[
    Path,
    flag(
        "Its ending picks the format; - is CSV on standard output.",
        "--output",
        "-o",
        metavar="FILE",
    ),
]
Plot = Annotated[Path | None, flag("Draw the map (.png, .pdf or .svg).", metavar="FILE")]
Seed = Annotated[int, flag("Fixes every random choice.", metavar="N", min=0, max=2**31 - 1)]


class Reading(NamedTuple):
    """How DATA is read."""

    columns: Annotated[
        list[str] | None,
        flag("The features: names, positions, ranges (jan:dec) or patterns (pc*).", metavar="A,B"),
    ] = None
    exclude: Annotated[list[str] | None, flag("Columns to carry but not use.", metavar="A,B")] = (
        None
    )
    label: Annotated[str | None, flag("The column that colours pictures.", metavar="NAME")] = None
    key: Annotated[str | None, flag("The sheet, array or obsm entry to read.", metavar="NAME")] = (
        None
    )
    missing: Annotated[
        Literal["error", "drop", "mean"],
        flag("Refuse missing cells, drop their rows, or fill them."),
    ] = "error"
    header: Annotated[
        bool | None, flag("Whether a table has column names.", "--header/--no-header")
    ] = None
    decimal: Annotated[Literal[".", ","] | None, flag("A table's decimal mark.")] = None
    encoding: Annotated[str | None, flag("A text file's encoding.", metavar="NAME")] = None
    quotes: Annotated[
        bool | None,
        flag("Whether quotes enclose cells, or are plain text.", "--quotes/--no-quotes"),
    ] = None
    keep_summaries: Annotated[
        bool, flag("Take rows such as Total and Mean for data.", "--keep-summaries")
    ] = False
    transpose: Annotated[bool, flag("Map the file's columns, not its rows.", "--transpose")] = False
    labels: Annotated[
        Path | None, flag("A second file, with labels for the rows in order.", metavar="FILE")
    ] = None


class Method(NamedTuple):
    """The estimator and its parameters. None leaves a parameter at the estimator's default."""

    method: Annotated[
        Literal["lpae", "lllvm"], flag("The auto-encoder, or the Bayesian model for small data.")
    ] = "lpae"
    dim: Annotated[int, flag("Dimensions of the map.", metavar="N", min=1)] = 2
    seed: Seed = 0
    steps: Annotated[int | None, flag("Training steps.", metavar="N", min=1)] = None
    standardize: Annotated[
        bool | None,
        flag(
            "Scale each column to variance 1.  [default: if named columns are on unlike scales]",
            "--standardize/--no-standardize",
        ),
    ] = None
    graph: Annotated[
        Literal["cknn", "knn", "vr", "sne", "none"] | None,
        flag("Whose distances to keep.  [default: cknn; knn for lllvm]"),
    ] = None
    neighbors: Annotated[int | None, flag("k of the graph.  [default: 9]", metavar="K", min=1)] = (
        None
    )
    prior: Annotated[
        Literal["none", "normal", "realnvp", "vamp", "vhp"] | None,
        flag("A prior makes the model generative, for `jlpae sample`."),
    ] = None
    metric: Annotated[
        Literal["euclidean", "cosine", "correlation", "manhattan", "jaccard", "hamming"] | None,
        flag("Distance in the data.  [default: euclidean]"),
    ] = None
    neighbor_emphasis: Annotated[
        float | None, flag("0 keeps distances; 1 puts neighbours first.", metavar="X", min=0, max=1)
    ] = None
    label_weight: Annotated[
        float | None, flag("How far --label shapes the map; try 0.5.", metavar="X", min=0, max=1)
    ] = None
    density_weight: Annotated[
        float | None, flag("1 keeps true density; 0 spreads evenly.", metavar="X", min=0, max=1)
    ] = None
    normalize_counts: Annotated[
        bool | None,
        flag(
            "Divide raw counts by their total, and take log1p.  [default: for counts of genes]",
            "--normalize-counts/--no-normalize-counts",
        ),
    ] = None
    recipe: Annotated[
        Literal["auto", "paper"] | None, flag("Our best recipe, or the published one untouched.")
    ] = None
    architecture: Annotated[
        Literal["auto", "swiss_roll", "mocap", "coil20", "cifar10"] | None,
        flag("The networks; cifar10 is convolutional."),
    ] = None
    reconstruction_bound: Annotated[
        float | None, flag("The share of the variance that may be lost.", metavar="X")
    ] = None
    topology_bound: Annotated[
        float | None, flag("With a prior: the squared error allowed on edges.", metavar="X")
    ] = None
    devices: Annotated[int | None, flag("Accelerators to train on.", metavar="N", min=1)] = None
    learn_graph: Annotated[
        bool | None,
        flag(
            "For lllvm: remove shortcuts from the graph.  [default: on]",
            "--learn-graph/--no-learn-graph",
        ),
    ] = None
    solver: Annotated[
        Literal["auto", "exact", "sparse", "gibbs"] | None,
        flag("For lllvm: gibbs samples error bars, as auto does on up to 300 rows."),
    ] = None


class Given(NamedTuple):
    """What a fit is given beside its data."""

    distances: Annotated[
        str | None,
        flag("Your own graph: a .npz or .npy file, or a key of DATA's obsp.", metavar="FILE"),
    ] = None
    init: Annotated[str | None, flag("A layout of the rows to start from.", metavar="FILE")] = None
    warm_start: Annotated[
        Path | None, flag("A model to update, with DATA's old and new rows.", metavar="MODEL")
    ] = None


def with_groups(command: Callable[..., Any]) -> Callable[..., Any]:
    """Show typer each field of a group of flags as a flag of its own."""
    parameters = inspect.signature(command).parameters
    groups = {
        n: p.annotation for n, p in parameters.items() if p.annotation in (Reading, Method, Given)
    }

    @functools.wraps(command)
    def gather(**flags: Any) -> Any:
        gathered = {name: group(*map(flags.pop, group._fields)) for name, group in groups.items()}
        return command(**flags, **gathered)

    spread = [p for name, p in parameters.items() if name not in groups]
    spread += [p for group in groups.values() for p in inspect.signature(group).parameters.values()]
    spread = [p.replace(kind=p.KEYWORD_ONLY) for p in spread]
    gather.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    gather.__annotations__ = {p.name: p.annotation for p in spread}
    return gather
